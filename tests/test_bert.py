import json
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file
from transformers import AutoConfig

from tests.test_model import randomised
from tests.tiny import MINILM, REFERENCE
from tfc_jax import pretrained
from tfc_jax.data.packing import pack_rows
from tfc_jax.devices import CPU_FEATURES
from tfc_jax.errors import UserError
from tfc_jax.models.linear import folded, matmul


def reference_encoder(name):
    if name == "minilm":
        return pretrained.resolve(MINILM)[0]
    return pretrained.describe(
        str(REFERENCE / name), None, AutoConfig.from_pretrained(REFERENCE / name)
    )


def load(encoder, lora_rank, dtype="float32", **options):
    options = {"frozen_layers": 0, "lora_rank": lora_rank, "dtype": dtype} | options
    return encoder.load(**options, rngs=nnx.Rngs(0))


def encode(bert, recorded, width=32):
    ids = np.split(recorded["ids"], recorded["lengths"].cumsum()[:-1])
    rows, spans = pack_rows(
        [np.pad(sentence[:, None], ((0, 0), (0, 3))) for sentence in ids], width
    )
    states = nnx.jit(type(bert).__call__)(bert, rows).reshape(rows.ids.size, -1)
    return np.concatenate(
        [np.asarray(states)[start : start + n] for start, n in zip(*spans, strict=True)]
    )


@pytest.mark.parametrize(
    ("name", "width", "lora_rank", "dtype", "tolerance"),
    [
        ("bert", 32, 0, "float32", 2e-5),
        ("bert", 14, 4, "float32", 2e-5),
        ("bert", 32, 4, "bfloat16", 0.1),
        ("roberta", 32, 4, "float32", 2e-5),
        ("minilm", 32, 4, "float32", 2e-5),
    ],
)
def test_packed_rows_match_transformers_flax_model(name, width, lora_rank, dtype, tolerance):
    recorded = load_file(REFERENCE / f"{name}.safetensors")
    bert = load(reference_encoder(name), lora_rank, dtype)
    np.testing.assert_allclose(encode(bert, recorded, width), recorded["states"], atol=tolerance)


def test_folding_keeps_the_trained_adapters_and_the_original():
    recorded = load_file(REFERENCE / "bert.safetensors")
    bert = load(reference_encoder("bert"), 4)
    rng = np.random.default_rng(0)
    nnx.update(
        bert,
        jax.tree.map(
            lambda p: rng.normal(0, 0.2, p.shape).astype("f4"), nnx.state(bert, nnx.Param)
        ),
    )
    fast, slow = encode(folded(bert), recorded), encode(bert, recorded)
    assert np.abs(slow - recorded["states"]).max() > 0.1
    np.testing.assert_allclose(fast, slow, atol=2e-5)
    np.testing.assert_array_equal(encode(folded(folded(bert)), recorded), fast)


@pytest.mark.parametrize(("lora_rank", "frozen_layers"), [(0, 0), (4, 0), (4, 1)])
def test_gradients_depend_on_neither_the_layout_nor_the_tokens_left_out(lora_rank, frozen_layers):
    rng = np.random.default_rng(0)
    rows, _ = pack_rows([rng.integers(0, 8, (n, 4)) for n in (9, 5, 6, 8)], 16)
    wanted, direction = np.array([[7, 0, 12], [1, 2, 9]]), rng.normal(size=32)

    def gradients(dtype, only):
        bert = load(reference_encoder("bert"), lora_rank, dtype, frozen_layers=frozen_layers)
        randomised(bert)

        def loss(bert):
            return (bert(rows, wanted=only)[[[0], [1]], wanted] @ direction[: bert.features]).sum()

        return np.concatenate([g.ravel() for g in jax.tree.leaves(nnx.jit(nnx.grad(loss))(bert))])

    # Until it is folded, int8 computes in float32 with the features last.
    expected = gradients("int8", None)
    assert np.abs(expected).max() > 1
    np.testing.assert_allclose(gradients("float32", wanted), expected, rtol=1e-3, atol=1e-3)


def test_lora_trains_only_adapters_and_rank_zero_trains_everything():
    adapted, full = (load(reference_encoder("bert"), rank) for rank in (4, 0))
    assert {path[-1] for path, _ in nnx.to_flat_state(nnx.state(adapted, nnx.Param))} == {
        "down",
        "up",
        "roles",
    }
    assert not jax.tree.leaves(nnx.state(full, nnx.Not(nnx.Param)))


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_frozen_layers_hold_nothing_that_trains(lora_rank):
    bert = load(reference_encoder("bert"), lora_rank, frozen_layers=1)
    paths = {path[:2] for path, _ in nnx.to_flat_state(nnx.state(bert, nnx.Param))}
    assert paths == {("layers", 1), ("roles",)}
    recorded = load_file(REFERENCE / "bert.safetensors")
    np.testing.assert_allclose(encode(bert, recorded), recorded["states"], atol=2e-5)
    bert.roles[...] += np.arange(bert.features)
    assert np.abs(encode(bert, recorded) - recorded["states"]).max() > 0.1


@pytest.mark.parametrize("outputs", [3, 9])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.1)])
def test_matmul_gradients(outputs, dtype, tolerance):
    rng = np.random.default_rng(0)
    x, kernel, gradient = (
        rng.normal(size=s).astype("f4") for s in [(2, 4, 5), (5, outputs), (2, 4, outputs)]
    )
    of_x, of_kernel = jax.vjp(lambda x, k: matmul(x, k, jnp.dtype(dtype)), x, kernel)[1](gradient)
    np.testing.assert_allclose(of_x, gradient @ kernel.T, atol=tolerance)
    np.testing.assert_allclose(of_kernel, np.einsum("rti,rto->io", x, gradient), atol=tolerance)


@pytest.mark.skipif(not CPU_FEATURES.get("AVX512BF16"), reason="the CPU has no bfloat16")
@pytest.mark.parametrize("shape", [(256, 512), (512, 256)])
def test_xla_keeps_the_backward_products_in_bfloat16(shape):
    def loss(x, kernel):
        return jnp.square(matmul(x, kernel, jnp.bfloat16)).sum()

    arrays = np.ones((2, 128, shape[0]), "f4"), np.ones(shape, "f4")
    program = jax.jit(jax.grad(loss, (0, 1))).lower(*arrays).compile().as_text()
    types = dict(re.findall(r"(%\S+) = (\w+)\[", program))
    products = re.findall(r" dot\((\S+), (\S+)\)", program)
    assert [types[name] for pair in products for name in pair] == ["bf16"] * 6


@pytest.mark.parametrize(
    "change",
    [{"model_type": "gpt2"}, {"hidden_act": "relu"}, {"position_embedding_type": "relative_key"}],
)
def test_unsupported_architectures_are_named(tmp_path, change):
    config = json.loads((REFERENCE / "bert" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    [(field, value)] = change.items()
    with pytest.raises(UserError, match=f"its {field} is '{value}'; supported"):
        pretrained.resolve(str(tmp_path))


def test_incomplete_folders_are_refused(tmp_path, encoder_folder):
    with pytest.raises(UserError, match=r"has no config\.json"):
        pretrained.resolve(str(tmp_path))
    shutil.copy(encoder_folder / "config.json", tmp_path)
    with pytest.raises(UserError, match="no tokenizer"):
        pretrained.resolve(str(tmp_path))
    shutil.copy(encoder_folder / "vocab.txt", tmp_path)
    (tmp_path / "model.safetensors").write_bytes(
        (encoder_folder / "model.safetensors").read_bytes()[:-9]
    )
    with pytest.raises(UserError, match="damaged"):
        load(pretrained.resolve(str(tmp_path))[0], 0)
