"""Models by their Hugging Face names, from a client that is replaced by a folder."""

import dataclasses
import json

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import errors

from jax_privacy.errors import UserError
from jax_privacy.models import pretrained
from tests import backbones


@pytest.fixture
def folder(tmp_path):
    backbones.save_dinov2(tmp_path / "abc123")
    return tmp_path / "abc123"


def serve(monkeypatch, folder, failing=None):
    """Returns the revisions that are asked for."""
    asked = []

    def download(_, file, revision):
        asked.append(revision)
        if error := (failing or {}).get(file):
            raise error
        if not (folder / file).exists():
            raise errors.EntryNotFoundError(file)
        return str(folder / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    return asked


def test_a_revision_is_pinned_for_every_file(monkeypatch, folder):
    asked = serve(monkeypatch, folder)
    pretrained.load("some/model@v2")
    assert asked[0] == "v2"
    assert set(asked[1:]) == {"abc123"}


@pytest.mark.parametrize(
    ("file", "error", "cause"),
    [
        ("config.json", errors.GatedRepoError.__new__(errors.GatedRepoError), "gated"),
        ("config.json", errors.LocalEntryNotFoundError("offline"), "cannot be reached"),
        ("config.json", PermissionError(13, "Read-only", "/home"), "HF_HOME"),
        ("preprocessor_config.json", errors.LocalEntryNotFoundError("cut"), "cannot be reached"),
    ],
    ids=["gated", "offline", "read-only home", "dropped connection"],
)
def test_a_failure_has_its_true_cause(monkeypatch, folder, file, error, cause):
    serve(monkeypatch, folder, {file: error})
    with pytest.raises(UserError, match=cause):
        pretrained.load("some/model")


def require_the_same(first, second):
    assert first.weights.keys() == second.weights.keys()
    for name, value in first.weights.items():
        np.testing.assert_array_equal(value, second.weights[name])


def test_shards_are_joined(monkeypatch, folder):
    whole = pretrained.load(str(folder))
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    homes = {name: f"{at % 2}.safetensors" for at, name in enumerate(tensors)}
    for shard in set(homes.values()):
        own = {name: x for name, x in tensors.items() if homes[name] == shard}
        safetensors.numpy.save_file(own, folder / shard)
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    serve(monkeypatch, folder)
    require_the_same(pretrained.load("some/model"), whole)


def test_dinov2_in_timms_layout_has_the_same_weights(folder):
    theirs = pretrained.load(str(folder))
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    names = {
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.": "",
        "encoder.layer": "blocks",
        "attention.output.dense": "attn.proj",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "layernorm": "norm",
    }
    del tensors["embeddings.mask_token"]
    for old, new in names.items():
        tensors = {name.replace(old, new): x for name, x in tensors.items()}
    for kind in ("weight", "bias"):
        roles = (f"blocks.0.attention.attention.{x}.{kind}" for x in ("query", "key", "value"))
        tensors[f"blocks.0.attn.qkv.{kind}"] = np.concatenate([tensors.pop(x) for x in roles])
    found = theirs.architecture.from_hub_config({"architecture": "vit_small_patch14_dinov2"})
    assert found == type(found)(12, 384)
    ours = theirs.architecture.converted(tensors)
    require_the_same(dataclasses.replace(theirs, weights=ours), theirs)
