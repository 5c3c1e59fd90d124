"""Writes a prepared TFDS folder, with TFDS's own encoder and no TensorFlow."""

import io
import json

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image


def write_tfds(root, name, parts, file_format, classes=10):
    from array_record.python.array_record_module import ArrayRecordWriter
    from tensorboardX.record_writer import RecordWriter
    from tensorflow_datasets.core import features as kinds

    folder = root / name / "3.0.2"
    folder.mkdir(parents=True)
    image = kinds.Image(shape=next(iter(parts.values()))[0].shape[1:])
    features = kinds.FeaturesDict({"image": image, "label": kinds.ClassLabel(num_classes=classes)})
    features.save_config(str(folder))
    splits = []
    for split, (images, labels) in parts.items():
        shards = np.array_split(np.arange(len(images)), 2)
        for number, shard in enumerate(shards):
            path = str(folder / f"{name}-{split}.{file_format}-{number:05d}-of-00002")
            is_tfrecord = file_format == "tfrecord"
            writer = RecordWriter(path) if is_tfrecord else ArrayRecordWriter(path, "group_size:1")
            for index in shard:
                png = io.BytesIO()
                Image.fromarray(images[index]).save(png, "PNG")
                example = {"image": png.getvalue(), "label": int(labels[index])}
                writer.write(features.serialize_example(example))
            writer.close()
        splits.append({"name": split, "shardLengths": [str(len(shard)) for shard in shards]})
    info = {"name": name, "version": "3.0.2", "fileFormat": file_format, "splits": splits}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


def encoded(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write_hugging_face(path, images, labels, names=None, columns=("image", "label")):
    """A Parquet file as the datasets library writes one."""
    cells = [{"bytes": encoded(each), "path": "image.png"} for each in images]
    table = pyarrow.table(dict(zip(columns, (cells, labels), strict=True)))
    if names:
        kinds = {"_type": "Image"}, {"names": names, "_type": "ClassLabel"}
        stated = {"info": {"features": dict(zip(columns, kinds, strict=True))}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(stated)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=7)
