"""Makes assets/pumps.csv: three weeks of hourly readings from twelve made-up pumps, four of which have a fault."""

from pathlib import Path

import numpy as np

PUMPS, HOURS = 12, 21 * 24

draw, hours = np.random.default_rng(4), np.arange(HOURS)[:, None]
cycle = draw.uniform(3, 9, PUMPS) * np.sin(2 * np.pi * (hours + draw.uniform(0, 6, PUMPS)) / 24)
readings = draw.uniform(40, 75, PUMPS) + cycle + draw.normal(0, 0.6, (HOURS, PUMPS))
readings[301:304, 2] += (14, 22, 9)  # it overheats
readings[390:, 6] += 5  # a bearing wears
readings[230:238, 9] -= 16  # it stands still
readings[440:470, 4] = readings[439, 4]  # its thermometer freezes

times = np.datetime64("2026-03-02T00:00") + hours[:, 0] * np.timedelta64(1, "h")
lines = [
    f"{str(time).replace('T', ' ')},P{pump + 1:02},{readings[hour, pump]:.1f}\n"
    for hour, time in enumerate(times)
    for pump in range(PUMPS)
]
(Path(__file__).parents[1] / "assets" / "pumps.csv").write_text("".join(["time,pump,temperature\n", *lines]))
