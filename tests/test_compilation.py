import pytest

from tests import tiny
from tfc_jax import compilation

CACHED = """
import jax, tfc_jax.compilation, warnings
tfc_jax.compilation.cache_on_disk()
print(jax.jit(lambda x: 2 * x)(21))
warnings.warn("unrelated")
"""


@pytest.mark.parametrize(
    ("features", "options", "is_chosen"),
    [
        ({"AVX2": True}, compilation.EIGEN_PRODUCTS, True),
        ({"AVX2": True, "AVX512F": True}, compilation.EIGEN_PRODUCTS, False),
        ({"ASIMD": True}, compilation.EIGEN_PRODUCTS, False),
        ({"AVX2": True}, {"xla_option_that_is_gone": "1"}, False),
    ],
)
def test_eigen_is_chosen_for_avx2_where_xla_offers_it(monkeypatch, features, options, is_chosen):
    monkeypatch.setattr(compilation, "CPU_FEATURES", features)
    monkeypatch.setattr(compilation, "EIGEN_PRODUCTS", options)
    assert compilation.float32_options.__wrapped__() == (options if is_chosen else {})


def test_a_cache_entry_that_was_cut_short_is_replaced(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    home = {"HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}
    tiny.finish(tiny.start("-c", CACHED, **home))
    [entry] = tmp_path.rglob("jit__lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    output, log = tiny.finish(tiny.start("-c", CACHED, **home))
    assert (output, "cache entry" in log, "unrelated" in log) == ("42\n", False, True)
    assert entry.stat().st_size > 100
