"""What `check` shows: the data's counts, and a sheet of images as the model will see them."""

import dataclasses
import io
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from ml_collections import ConfigDict
from PIL import Image

from jax_privacy import files
from jax_privacy.data import dataset, doubts
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError
from jax_privacy.stages import from_config, planning, settling
from jax_privacy.stages.forecast import Forecast
from jax_privacy.stages.lineage import Lineage

_CLASSES_LISTED = 200
_SHEET_ROWS, _SHEET_COLUMNS, _TILE, _GAP = 30, 8, 128, 4
_NOT_COVERED = (
    "Nothing was spent. These counts, the warnings and the contact sheet have no noise, and are "
    "not covered by the guarantee: show them only to people who may see the data."
)


def run(config: ConfigDict, sheet: Path, about_flags: tuple[str, ...]) -> None:
    """Shows all that it can before it refuses data that `train` would refuse."""
    if sheet.is_dir() or sheet.suffix.casefold() != ".png":
        raise UserError(f"--sheet is {sheet}. It must name a .png file.")
    settings = DataSettings.of(config)
    if config.model.weights and 3 in (len(config.data.mean), len(config.data.std)):
        # As in training, where grey images get the pretrained model's channels.
        settings = dataclasses.replace(settings, channels=settings.channels or 3)
    data = dataset.load(settings)
    positive = from_config.positive_class(config, data)
    sheet.parent.mkdir(parents=True, exist_ok=True)
    if len(data.image_shape) == 1:
        raise UserError("The data is feature vectors, and check is for images only.")
    size = from_config.preprocessing(config, data.image_shape, slices=data.slices).size
    files.write_atomically(sheet, _contact_sheet(data, size), files.OWNER_ONLY)

    splits = {"train": data.train} | ({"evaluation": data.evaluation} if data.evaluation else {})
    rows = [("", *splits), ("images", *(f"{len(split):,}" for split in splits.values()))]
    if group := data.unit.name:
        rows += _group_rows(list(splits.values()), group, config.data.images_per_group)
    rows += [("",) * len(rows[0]), *_class_rows(list(splits.values()), data.classes)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        aligned = (cell.rjust(width + 2) for cell, width in zip(cells, widths[1:], strict=True))
        print((name.ljust(widths[0]) + "".join(aligned)).rstrip())
    colours = "grey" if data.image_shape[2] == 1 else "colour"
    print(f"\nThe model sees {size[1]}×{size[0]} {colours} images. Some are in {sheet}.")
    settled = settling.with_values(config, settling.chosen(config, data.overview))
    found = [*about_flags, *settling.doubts(config, data.overview)]
    found += from_config.doubts_about_the_task(settled, data)
    print(f"A record is {_one_line(str(data.unit), most=200)}.")
    if data.reading:
        print(f"It is read with {_one_line(data.reading, most=400)}.")
    if positive is not None:
        print(f"The positive class is {data.classes[positive]!r}.")
    if not (data.public or found) and (forecast := _forecast(settled, data)):
        print(f"\n{forecast.in_full()}\n")
    print(_NOT_COVERED)
    doubts.refuse(found)


def _forecast(config: ConfigDict, data: dataset.Dataset) -> Forecast | None:
    try:
        plan = planning.preview(config, data.overview.records or 0, Lineage(config, data.unit.name))
    except UserError as error:
        print(f"There is no forecast, since the run cannot be planned: {error}")
        return None
    return Forecast.of(plan, data.overview.class_sizes)


def _group_rows(splits: list[Split], group: str, slots: int) -> list[tuple[str, ...]]:
    sizes = [np.bincount(split.record_numbers) for split in splits]
    return [
        (f"groups by {_one_line(group)}", *(f"{len(each):,}" for each in sizes)),
        ("  median images in one", *(f"{np.median(each):g}" for each in sizes)),
        ("  most images in one", *(f"{each.max():,}" for each in sizes)),
        (f"  over data.images_per_group={slots}", *(f"{(each > slots).sum():,}" for each in sizes)),
    ]


def _class_rows(splits: list[Split], classes: tuple[str, ...]) -> list[tuple[str, ...]]:
    def cell(images: int, records: int, split: Split) -> str:
        return f"{images:,}" + (f" in {records:,} groups" if split.groups is not None else "")

    columns = [
        [cell(*counts, split) for counts in zip(*split.class_sizes(len(classes)), strict=True)]
        for split in splits
    ]
    rows = list(zip(map(_one_line, classes), *columns, strict=True))
    if (rest := len(rows) - _CLASSES_LISTED) > 0:
        rows[_CLASSES_LISTED:] = [(f"and {rest:,} more classes", *[""] * len(splits))]
    return rows


def _contact_sheet(data: dataset.Dataset, size: tuple[int, ...]) -> bytes:
    """A PNG with a row of training images or slices for each class, spread through the split."""
    train, names, cell = data.train, data.classes[:_SHEET_ROWS], _TILE + _GAP
    slices = max(data.slices, 1)
    mosaic = Image.new("RGB", (_SHEET_COLUMNS * cell, len(names) * cell), "white")
    for row in range(len(names)):
        has_it = train.labels == row if train.labels.ndim == 1 else train.labels[:, row] == 1
        shares = np.array_split(np.flatnonzero(has_it), max(_SHEET_COLUMNS // slices, 1))
        shown = [x for y in shares if len(y) for x in np.split(train.read(y[:1])[0], slices)]
        for column, pixels in enumerate(shown[:_SHEET_COLUMNS]):
            mosaic.paste(_tile(pixels, size), (column * cell, row * cell))
    figure = Figure(figsize=(mosaic.width / 100, mosaic.height / 100), dpi=100)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(np.asarray(mosaic), interpolation="none")
    axes.set_axis_off()
    for row, name in enumerate(names):
        axes.text(
            -8, (row + 0.5) * cell, _one_line(name), ha="right", va="center", parse_math=False
        )
    axes.set_title("Training images, with no noise. Not covered by the guarantee.", loc="left")
    with warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box.
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    return png.getvalue()


def _tile(pixels: np.ndarray, size: tuple[int, ...]) -> Image.Image:
    top, left = (pixels.shape[0] - size[0]) // 2, (pixels.shape[1] - size[1]) // 2
    centre = pixels[top : top + size[0], left : left + size[1]]
    image = Image.fromarray(centre[..., 0] if centre.shape[2] == 1 else centre)
    scale = _TILE / max(size)
    # Small images keep their hard pixels, so that what is lost to their size can be seen.
    method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC
    return image.resize((max(round(size[1] * scale), 1), max(round(size[0] * scale), 1)), method)


def _one_line(name: str, most: int = 48) -> str:
    shown = "".join(x if x.isprintable() else repr(x)[1:-1] for x in name)
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"
