"""Whether a window can open here. Qt aborts the process if it cannot, so this finds out first, without loading it."""

import ctypes
import os
import sys

_ALWAYS = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libxkbcommon.so.0": "libxkbcommon0",
    "libdbus-1.so.3": "libdbus-1-3",
    "libfontconfig.so.1": "libfontconfig1",
    "libglib-2.0.so.0": "libglib2.0-0",
}
_FOR_X11 = {
    "libX11-xcb.so.1": "libx11-xcb1",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-image.so.0": "libxcb-image0",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-randr.so.0": "libxcb-randr0",
    "libxcb-render-util.so.0": "libxcb-render-util0",
    "libxcb-shape.so.0": "libxcb-shape0",
    "libxcb-sync.so.1": "libxcb-sync1",
    "libxcb-xfixes.so.0": "libxcb-xfixes0",
    "libxcb-xkb.so.1": "libxcb-xkb1",
}


def why_no_window() -> str | None:
    """Why no window can open, in a sentence or two for the user, or None if one can."""
    if not sys.platform.startswith("linux"):
        return None
    chosen = os.environ.get("QT_QPA_PLATFORM", "")
    uses_x11 = chosen == "xcb" or not (chosen or os.environ.get("WAYLAND_DISPLAY"))
    if uses_x11 and not os.environ.get("DISPLAY"):
        return "There is no display to open a window on: neither DISPLAY nor WAYLAND_DISPLAY is set."
    if advice := missing_libraries(x11=uses_x11):
        return advice
    if uses_x11 and not _x_server_answers():
        return f"There is no display to open a window on: DISPLAY is {os.environ['DISPLAY']}, which does not answer."
    return None


def missing_libraries(*, x11: bool) -> str | None:
    """Which system libraries Qt lacks, and the packages that provide them."""
    wanted = (_ALWAYS | (_FOR_X11 if x11 else {})) if sys.platform.startswith("linux") else {}
    missing = {library: package for library, package in wanted.items() if not _loads(library)}
    if not missing:
        return None
    return (
        f"The window needs system libraries that are missing: {', '.join(missing)}. "
        f"On Debian or Ubuntu: sudo apt install {' '.join(missing.values())}"
    )


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _x_server_answers() -> bool:
    """Whether the X server takes a connection.

    The connection is left open: a server that loses its only client resets, and would refuse Qt meanwhile.
    """
    xcb = ctypes.CDLL("libxcb.so.1")
    xcb.xcb_connect.restype = ctypes.c_void_p
    return not xcb.xcb_connection_has_error(ctypes.c_void_p(xcb.xcb_connect(None, None)))
