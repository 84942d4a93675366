import asyncio
import logging

import numba

from streamhmm.runtime.compilation import compile_with_progress, load_cached_kernels


def test_cache_miss_is_detected_without_compiling_and_compilation_is_logged(caplog):
    caplog.set_level(logging.INFO, "streamhmm")
    increment_value = numba.njit(lambda value: value + 1)

    def warm_up():
        assert increment_value(1) == 2

    assert not asyncio.run(load_cached_kernels(warm_up))
    assert not increment_value.signatures
    asyncio.run(compile_with_progress(warm_up))
    assert "compiled the kernels" in caplog.text

    caplog.clear()
    assert asyncio.run(load_cached_kernels(warm_up))
    asyncio.run(compile_with_progress(warm_up))
    assert not caplog.text
