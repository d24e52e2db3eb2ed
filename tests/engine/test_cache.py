"""Whatever is wrong with the cache of compiled kernels, the kernel still runs."""

import runpy
import sys

import numba
import pytest
from numba.core import caching
from numba.core.cpu import CPUTargetOptions

from seqgd.engine.kernels import cache, jit


def double(x):
    return 2 * x


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert not is_cached()
    return next(tmp_path.iterdir())


def is_cached(number=3):
    """Run the kernel as a new process would."""
    compiled = jit.kernel(double)
    assert compiled(number) == 2 * number
    return bool(compiled.stats.cache_hits)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_damaged_file_is_a_miss_and_is_replaced(folder, suffix, kept):
    (path,) = folder.glob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    assert [is_cached(), is_cached()] == [False, True]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_that_can_be_neither_read_nor_written_is_a_miss(folder, suffix):
    (path,) = folder.glob(f"*.{suffix}")
    path.unlink()
    path.mkdir()
    assert [is_cached(), is_cached()] == [False, False]


def test_damage_within_the_machine_code_is_a_miss(folder):
    (path,) = folder.glob("*.nbc")
    content = bytearray(path.read_bytes())
    content[len(content) // 8] ^= 0xFF
    path.write_bytes(content)
    assert [is_cached(), is_cached()] == [False, True]


def test_code_filed_under_another_signature_is_a_miss(folder):
    is_cached(0.25)
    for_integers, for_floats = sorted(folder.glob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert [is_cached(0.25), is_cached(0.25)] == [False, True]


def test_an_edit_to_any_kernel_expires_the_others(folder, monkeypatch):
    assert is_cached()
    monkeypatch.setattr(cache, "SOURCES", b"edited")
    assert not is_cached()


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (caching, "FunctionCache"),
        (caching, "IndexDataCacheFile"),
        (caching.IndexDataCacheFile, "_dump"),
        (caching.IndexDataCacheFile, "_save_data"),
        (caching.Cache, "_save_overload"),
    ],
)
def test_a_private_name_that_numba_has_dropped_costs_only_the_cache(
    tmp_path, monkeypatch, owner, name
):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.delattr(owner, name)
    monkeypatch.delitem(sys.modules, cache.__name__)
    assert [is_cached(), is_cached()] == [False, False]


@pytest.mark.parametrize("name", ["_cache_file", "_cache_path", "_impl"])
def test_a_private_attribute_that_numba_has_renamed_costs_only_the_cache(folder, monkeypatch, name):
    original = caching.Cache.__init__

    def renaming(self, function):
        original(self, function)
        vars(self)[f"{name}_renamed"] = vars(self).pop(name)

    monkeypatch.setattr(caching.Cache, "__init__", renaming)
    assert [is_cached(), is_cached()] == [False, False]


@pytest.mark.parametrize("name", ["_nrt", "no_cfunc_wrapper"])
def test_a_private_option_that_numba_has_dropped_is_left_out(tmp_path, monkeypatch, name):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    owner = next(kind for kind in CPUTargetOptions.__mro__ if name in vars(kind))
    monkeypatch.delattr(owner, name)
    assert runpy.run_path(jit.__file__)["kernel"](double)(3) == 6
