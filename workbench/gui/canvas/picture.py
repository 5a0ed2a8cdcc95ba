"""The canvas as a PNG or SVG file."""

from pathlib import Path

from PySide6.QtCore import QBuffer, QRectF, QSize
from PySide6.QtGui import QColor, QImage, QImageWriter, QPaintDevice, QPainter
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QGraphicsItem, QGraphicsScene

from workbench.core.base.files import save
from workbench.gui.widgets import theme
from workbench.gui.widgets.dialogs import picture_format

_MARGIN = 20
_MOST_PIXELS = 8000


def save_picture(scene: QGraphicsScene, path: Path) -> None:
    """Save a picture of the canvas. A PNG has two pixels to the point, unless the flow is huge. Raises FlowError."""
    area, buffer = scene.itemsBoundingRect().adjusted(-_MARGIN, -_MARGIN, _MARGIN, _MARGIN), QBuffer()
    if picture_format(path) == "svg":
        drawing = QSvgGenerator()
        drawing.setOutputDevice(buffer)
        drawing.setSize(area.size().toSize())
        drawing.setViewBox(QRectF(0, 0, area.width(), area.height()))
        _render(scene, area, drawing)
    else:
        scale = min(2.0, _MOST_PIXELS / max(area.width(), area.height()))
        image = QImage((area.size() * scale).toSize().expandedTo(QSize(1, 1)), QImage.Format.Format_RGB32)
        _render(scene, area, image)
        QImageWriter(buffer, b"png").write(image)
    save(bytes(buffer.data().data()), path)


def _render(scene: QGraphicsScene, area: QRectF, device: QPaintDevice) -> None:
    whole = QRectF(0, 0, device.width(), device.height())
    caching = {item: item.cacheMode() for item in scene.items()}
    for item in caching:  # or boxes would be drawn as bitmaps
        item.setCacheMode(QGraphicsItem.CacheMode.NoCache)
    with QPainter(device) as painter:
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        painter.fillRect(whole, QColor(theme.colours().canvas))
        scene.render(painter, whole, area)
    for item, mode in caching.items():
        item.setCacheMode(mode)
