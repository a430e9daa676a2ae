"""One generator per demo class: z-up, with its base at z = 0 and its front toward +y.

A generator's function name is its class name. Similar classes use a common helper, and their
parameter ranges overlap intentionally: a wide chair equals a short bench.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from random import Random

from pc_osal.clouds.demo.surfaces import (
    Patch,
    X,
    Y,
    create_box,
    create_rod,
    create_sheet,
    revolve_profile,
)

CORNERS = [(-1, -1), (-1, 1), (1, -1), (1, 1)]
SIDES = (-1, 1)


def _create_support(rng: Random, width: float, depth: float, height: float) -> list[Patch]:
    """Create four legs, two end panels or a pedestal under a top of the given size."""
    style = rng.choices(["legs", "panels", "pedestal"], [6, 2, 2 * (width < 1.4 * depth)])[0]
    x, y = (side / 2 * rng.uniform(0.7, 0.95) for side in (width, depth))
    radius = rng.uniform(0.012, 0.04)
    if style == "panels":
        return [
            p for s in SIDES for p in create_box((s * x, 0, height / 2), (radius, 2 * y, height))
        ]
    if style == "pedestal":
        return revolve_profile([(0, 0), (0, y), (rng.uniform(0.02, 0.1), radius), (height, radius)])
    splay = rng.uniform(1, 1.3)
    legs = []
    for i, j in CORNERS:
        legs += create_rod((i * x * splay, j * y * splay, 0), (i * x, j * y, height), radius)
    if rng.random() < 0.35:
        for i in SIDES:
            legs += create_rod((i * x, -y, height / 3), (i * x, y, height / 3), radius)
    return legs


def _create_seat(
    rng: Random,
    width: float,
    depth: float,
    height: float,
    back_height: float,
    padding: float,
    arm_probability: float,
) -> list[Patch]:
    """Create a seat; a `back_height` of 0 omits the backrest."""
    padding = min(padding, height - 0.03)
    parts = create_box((0, 0, height - padding / 2), (width, depth, padding))
    parts += _create_support(rng, width, depth, height - padding)
    rear, top, lean = -depth / 2, height + back_height, back_height * rng.uniform(0, 0.35)
    if back_height and padding < 0.08 and rng.random() < 0.5:
        slat_count = rng.randint(2, 6)
        for x in (width * (slat / (slat_count - 1) - 0.5) for slat in range(slat_count)):
            parts += create_rod((x, rear, height), (x, rear - lean, top), 0.015)
        parts += create_box((0, rear - lean, top), (width, 0.03, rng.uniform(0.03, 0.15)))
    elif back_height:
        for y in (rear, rear + padding / 2):
            parts += create_sheet((0, y, height), (0, y - lean, top), X, width / 2)
        parts += create_sheet(
            (0, rear - lean, top), (0, rear - lean + padding / 2, top), X, width / 2
        )
    if rng.random() < arm_probability:
        rise = rng.uniform(0.12, 0.28)
        solid = rise if padding > 0.1 else 0.03
        for x in (-width / 2, width / 2):
            parts += create_box(
                (x, 0, height + rise - solid / 2), (0.03 + padding / 3, depth, solid)
            )
            parts += create_rod((x, depth / 2, height), (x, depth / 2, height + rise), 0.015)
    return parts


def chair(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    return _create_seat(
        rng,
        uniform(0.38, 0.7),
        uniform(0.38, 0.6),
        uniform(0.38, 0.6),
        uniform(0.2, 0.7),
        uniform(0.02, 0.14),
        0.3,
    )


def armchair(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    return _create_seat(
        rng,
        uniform(0.5, 1.1),
        uniform(0.5, 0.85),
        uniform(0.35, 0.5),
        uniform(0.3, 0.7),
        uniform(0.05, 0.4),
        0.9,
    )


def stool(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    width, height = uniform(0.3, 0.55), uniform(0.35, 0.85)
    if rng.random() < 0.4:
        top = height + uniform(0.03, 0.1)
        cushion = revolve_profile([(height, 0), (height, width / 2), (top, width / 2), (top, 0)])
        return cushion + _create_support(rng, 0.8 * width, 0.8 * width, height)
    back = rng.choice([0, uniform(0.1, 0.35)])
    return _create_seat(
        rng, width, width * uniform(0.8, 1), height, back, uniform(0.02, 0.12), 0.05
    )


def bench(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    back = rng.choice([0, uniform(0.25, 0.55), uniform(0.25, 0.55)])
    return _create_seat(
        rng,
        uniform(0.7, 2),
        uniform(0.35, 0.65),
        uniform(0.38, 0.55),
        back,
        uniform(0.02, 0.16),
        0.35,
    )


def sofa(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    width, depth, height = uniform(0.9, 2.3), uniform(0.55, 1), uniform(0.35, 0.5)
    parts = _create_seat(rng, width, depth, height, uniform(0.25, 0.55), uniform(0.1, 0.45), 0.75)
    if rng.random() < 0.2:
        parts += create_box((width / 3, depth, height / 2), (width / 3, depth, height))
    return parts


def bed(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    width, length, height = uniform(0.9, 1.9), uniform(1.5, 2.1), uniform(0.3, 0.6)
    if rng.random() < 0.15:  # A day bed has its headboard along the long side.
        width, length = length, uniform(0.8, 1.1)
    parts = _create_seat(
        rng, width, length, height, rng.choice([0, 1, 1]) * uniform(0.2, 0.7), uniform(0.1, 0.5), 0
    )
    if rng.random() < 0.6:
        parts += create_box((0, 0.3 - length / 2, height + 0.05), (0.7 * width, 0.3, 0.1))
    if rng.random() < 0.15:
        parts += create_box((0, 0, height + 1), (width, length, 0.15))
        parts += _create_support(rng, width, length, height + 1)
    return parts


def _create_worktop(
    rng: Random, width: float, depth: float, height: float, drawer_probability: float
) -> list[Patch]:
    """Create a worktop; each end has a drawer unit with `drawer_probability`."""
    parts = create_box((0, 0, height), (width, depth, rng.uniform(0.02, 0.12)))
    parts += _create_support(rng, width, depth, height)
    for side in SIDES:
        if rng.random() < drawer_probability:
            drop = height * rng.uniform(0.25, 1)
            parts += create_box(
                (side * 0.35 * width, 0, height - drop / 2), (0.3 * width, depth, drop)
            )
    if rng.random() < 0.25:
        parts += create_box(
            (0, 0, height * rng.uniform(0.2, 0.6)), (0.85 * width, 0.8 * depth, 0.02)
        )
    return parts


def table(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    width, height = uniform(0.6, 2), uniform(0.4, 0.85)
    if rng.random() < 0.3:
        radius = uniform(0.3, 0.7)
        top = revolve_profile(
            [(height, 0), (height, radius), (height + 0.04, radius), (height + 0.04, 0)]
        )
        return top + _create_support(rng, 1.3 * radius, 1.3 * radius, height)
    return _create_worktop(rng, width, uniform(0.5, 1.1), height, drawer_probability=0.05)


def desk(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    width, depth, height = uniform(0.9, 1.9), uniform(0.45, 0.85), uniform(0.65, 0.8)
    parts = _create_worktop(rng, width, depth, height, drawer_probability=0.55)
    if rng.random() < 0.3:
        rise = uniform(0.15, 0.7)
        parts += create_box((0, -0.35 * depth, height + rise / 2), (width, 0.3 * depth, rise))
    return parts


def _create_cabinet(
    rng: Random,
    width: float,
    depth: float,
    height: float,
    shelf_count: int,
    door_probability: float,
) -> list[Patch]:
    """Create a cabinet; each compartment has a front door with `door_probability`."""
    floor = rng.choice([0, rng.uniform(0.05, 0.3)])
    top = floor + height
    parts = _create_support(rng, width, depth, floor) if floor else []
    for x in (-width / 2, width / 2):
        parts += create_sheet((x, 0, floor), (x, 0, top), Y, depth / 2)
    if rng.random() < 0.7 + door_probability:
        parts += create_sheet((0, -depth / 2, floor), (0, -depth / 2, top), X, width / 2)
    parts += create_sheet((-width / 2, 0, top), (width / 2, 0, top), Y, depth / 2)
    for low, high in pairwise(
        floor + height * level / shelf_count for level in range(shelf_count + 1)
    ):
        is_closed = rng.random() < door_probability
        if is_closed:
            parts += create_sheet((0, depth / 2, low), (0, depth / 2, high), X, width / 2)
        if not is_closed or low == floor or rng.random() < 0.4:
            parts += create_sheet((-width / 2, 0, low), (width / 2, 0, low), Y, depth / 2)
    return parts


def nightstand(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    if rng.random() < 0.2:
        return _create_worktop(
            rng, uniform(0.4, 0.7), uniform(0.35, 0.55), uniform(0.45, 0.7), drawer_probability=0.2
        )
    return _create_cabinet(
        rng,
        uniform(0.35, 0.8),
        uniform(0.3, 0.5),
        uniform(0.3, 0.7),
        rng.randint(1, 3),
        door_probability=0.65,
    )


def dresser(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    width, depth, height = uniform(0.6, 1.7), uniform(0.38, 0.6), uniform(0.6, 1.5)
    parts = _create_cabinet(rng, width, depth, height, rng.randint(2, 5), door_probability=0.85)
    if rng.random() < 0.15:
        parts += create_box((0, -depth / 2, height + 0.4), (0.7 * width, 0.03, 0.8))
    return parts


def bookshelf(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    return _create_cabinet(
        rng,
        uniform(0.5, 1.6),
        uniform(0.25, 0.5),
        uniform(0.7, 2.1),
        rng.randint(2, 6),
        door_probability=0.2,
    )


def _create_vessel(rng: Random, base: float, belly: float, neck: float, lip: float) -> list[Patch]:
    """Create an open vessel of height 1 with the given radii, ordered from bottom to top."""
    belly_height, neck_height = rng.uniform(0.2, 0.6), rng.uniform(0.68, 0.9)
    profile = [(0, 0), (0, base), (belly_height / 2, 0.3 * base + 0.7 * belly)]
    profile += [(belly_height, belly), (neck_height, neck), (1, lip)]
    if rng.random() < 0.15:
        profile[0:1] = [(-rng.uniform(0.15, 0.7), base), (-0.12, 0.04), (0, 0.04)]
    return revolve_profile(profile)


def _create_handle(rng: Random, radius: float) -> list[Patch]:
    reach, half_height = rng.uniform(0.15, 0.35), rng.uniform(0.18, 0.3)
    angles = [step * math.pi / 4 for step in range(5)]
    arc = [(radius + reach * math.sin(a), 0, 0.55 + half_height * math.cos(a)) for a in angles]
    return [patch for start, end in pairwise(arc) for patch in create_rod(start, end, 0.04)]


def _create_foliage(rng: Random, root: float, reach: float, leaf_count: int) -> list[Patch]:
    parts, max_tilt = [], rng.uniform(0.3, 1)
    for _ in range(leaf_count):
        azimuth, tilt = rng.uniform(0, math.tau), rng.uniform(0, max_tilt)
        length, x, y = reach * rng.uniform(0.5, 1), math.cos(azimuth), math.sin(azimuth)
        out, up = length * math.sin(tilt), root + length * math.cos(tilt)
        bend, tip = (0.6 * out * x, 0.6 * out * y, up), (1.5 * out * x, 1.5 * out * y, 0.92 * up)
        parts += create_sheet(bend, (0, 0, root), (-y, x, 0), 0.08 * length, taper=0.1)
        parts += create_sheet(bend, tip, (-y, x, 0), 0.08 * length, taper=0.1)
    return parts


def cup(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    radius = uniform(0.25, 0.7)
    parts = _create_vessel(
        rng,
        radius * uniform(0.5, 1),
        radius,
        radius * uniform(0.9, 1.1),
        radius * uniform(0.9, 1.25),
    )
    return parts + _create_handle(rng, radius) if rng.random() < 0.6 else parts


def bowl(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    radius = uniform(0.55, 1.8)
    return _create_vessel(
        rng,
        radius * uniform(0.3, 0.7),
        radius * uniform(0.7, 1),
        radius,
        radius * uniform(0.9, 1.2),
    )


def vase(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    radius = uniform(0.15, 0.55)
    neck = radius * uniform(0.25, 1)
    parts = _create_vessel(rng, radius * uniform(0.4, 0.95), radius, neck, neck * uniform(0.9, 1.7))
    if rng.random() < 0.15:
        parts += _create_handle(rng, 0.8 * radius)
    if rng.random() < 0.15:
        parts += _create_foliage(rng, 0.8, uniform(0.4, 1), rng.randint(2, 6))
    return parts


def bottle(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    radius = uniform(0.11, 0.35)
    neck = radius * uniform(0.25, 0.65)
    parts = _create_vessel(rng, radius * uniform(0.75, 1), radius, neck, neck * uniform(0.8, 1.2))
    return parts + revolve_profile([(1, neck), (1, 0)])


def _create_pot(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    radius = uniform(0.35, 0.8)
    pot = _create_vessel(
        rng,
        radius * uniform(0.5, 0.9),
        radius * uniform(0.8, 1.1),
        radius,
        radius * uniform(0.9, 1.2),
    )
    return pot + revolve_profile([(0.85, 0), (0.85, radius)]) if rng.random() < 0.7 else pot


def flower_pot(rng: Random) -> list[Patch]:
    return _create_pot(rng) + _create_foliage(rng, 0.85, rng.uniform(0.6, 2.2), rng.randint(0, 12))


def plant(rng: Random) -> list[Patch]:
    trunk = rng.choice([0.85, rng.uniform(1.5, 4)])
    parts = create_rod((0, 0, 0), (0, 0, trunk), 0.06)
    parts += _create_foliage(rng, trunk, rng.uniform(1.4, 4), rng.randint(6, 18))
    return parts + _create_pot(rng) if rng.random() < 0.6 else parts


def lamp(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    height, foot, shade = uniform(0.6, 3), uniform(0.2, 0.5), uniform(0.25, 0.7)
    body, reach = rng.choice([0.04, uniform(0.1, 0.4)]), rng.choice([0, 0, uniform(0.4, 1.2)])
    parts = revolve_profile([(0, 0), (0, foot), (0.08, 0.05), (0.4 * height, body), (height, 0.04)])
    parts += create_rod((0, 0, height), (reach, 0, height + 0.2), 0.04)
    return parts + revolve_profile(
        [(0, shade), (uniform(0.3, 0.9), shade * uniform(0.3, 1.3))], (reach, 0, height - 0.1)
    )


def airplane(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    radius, span, chord, sweep = (
        uniform(0.06, 0.16),
        uniform(0.45, 1.4),
        uniform(0.1, 0.4),
        uniform(0, 0.6),
    )
    parts = revolve_profile(
        [(-1, 0.3 * radius), (-0.4, radius), (uniform(0.4, 0.8), radius), (1, 0)], axis=Y
    )
    parts += create_sheet((0, -0.8, 0), (0, -1, uniform(0.25, 0.5)), Y, 0.18, taper=0.4)
    root, taper, has_engines = uniform(-0.2, 0.35), uniform(0.15, 0.9), rng.random() < 0.5
    for side in SIDES:
        for z in (-0.015, 0.015):
            parts += create_sheet((0, root, z), (side * span, root - sweep, 0.05), Y, chord, taper)
        parts += create_sheet((0, -0.85, 0), (side * 0.35 * span, -0.95, 0), Y, 0.12, taper=0.5)
        if has_engines:
            parts += create_rod(
                (side * span / 3, root - 0.1, -0.08), (side * span / 3, root + 0.2, -0.08), 0.06
            )
    return parts


def car(rng: Random) -> list[Patch]:
    uniform = rng.uniform
    length, width, waist, wheel = (
        uniform(3, 5.2),
        uniform(1.5, 2),
        uniform(0.8, 1.3),
        uniform(0.28, 0.5),
    )
    parts = create_box((0, 0, (wheel + waist) / 2), (width, length, waist - wheel))
    cabin, rise = length * uniform(0.25, 0.8), uniform(0.35, 0.9)
    middle, roof = (length - cabin) * uniform(-0.45, 0.3), cabin * uniform(0.55, 0.95)
    parts += create_sheet(
        (0, middle - roof / 2, waist + rise), (0, middle + roof / 2, waist + rise), X, 0.4 * width
    )
    for side in SIDES:
        sill, eave = (side * width / 2, middle, waist), (side * 0.4 * width, middle, waist + rise)
        parts += create_sheet(sill, eave, Y, cabin / 2, taper=roof / cabin)
        sill, eave = (
            (0, middle + side * cabin / 2, waist),
            (0, middle + side * roof / 2, waist + rise),
        )
        parts += create_sheet(sill, eave, X, width / 2, taper=0.8)
    tire = [(-0.12, 0), (-0.12, wheel), (0.12, wheel), (0.12, 0)]
    for i, j in CORNERS:
        parts += revolve_profile(tire, (i * width / 2, j * 0.32 * length, wheel), axis=X)
    return parts


GENERATORS: dict[str, Callable[[Random], list[Patch]]] = {
    generator.__name__: generator
    for family in [
        (armchair, bed, bench, chair, sofa, stool),
        (bookshelf, desk, dresser, nightstand, table),
        (bottle, bowl, cup, flower_pot, lamp, plant, vase),
        (airplane, car),
    ]
    for generator in family
}
