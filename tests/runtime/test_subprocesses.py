import os
import signal
from functools import partial

import pytest

from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.runtime.subprocesses import SubprocessCall
from surgzoo.schema import parse


def test_result_is_computed_in_the_given_environment():
    with SubprocessCall(partial(os.getenv, "SURGZOO_TEST_VALUE"), {"SURGZOO_TEST_VALUE": "42"}) as call:
        assert call.result() == "42"


@pytest.mark.parametrize(
    ("function", "error_type", "message"),
    [
        (partial(parse, int, "text", "count"), ConfigError, "^count: expected an integer"),
        (partial(int, "text"), SurgzooError, "crashed with exit code 1"),
        (partial(signal.raise_signal, signal.SIGTERM), SurgzooError, "was killed by signal 15"),
    ],
)
def test_result_raises_for_a_failed_call(function, error_type, message):
    with SubprocessCall(function, {}) as call, pytest.raises(error_type, match=message):
        call.result()
