"""A failed allocation is a `SurgzooError`, whichever library reports it."""

import sys

import pytest

from support.builders import edit_config
from surgzoo.runtime.devices import translate_out_of_memory


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_memory_limit_raises_surgzoo_error(model_directory, python):
    edit_config(model_directory, size=[8192, 8192])
    code = f"""
        import resource
        import cv2, numpy, torch, surgzoo
        from surgzoo.runtime.devices import translate_out_of_memory

        def print_error(free_bytes, function):
            with open("/proc/self/statm") as file:
                used_bytes = int(file.read().split()[0]) * resource.getpagesize()
            original_limits = resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (used_bytes + free_bytes, original_limits[1]))
            try:
                function()
            except surgzoo.SurgzooError as error:
                print(error)
            finally:
                resource.setrlimit(resource.RLIMIT_AS, original_limits)

        frame = numpy.zeros((8, 8, 3), "uint8")
        model = surgzoo.load({str(model_directory)!r})
        print_error(1 << 28, lambda: surgzoo.load({str(model_directory)!r}))
        print_error(1 << 28, lambda: model.predict(frame))
        image, kernel = torch.zeros(1, 17, 301, 203), torch.zeros(19, 17, 5, 5)
        for function in (
            lambda: torch.empty(1 << 30),
            lambda: torch.conv2d(image, kernel),
            lambda: numpy.zeros(1 << 30),
            lambda: cv2.resize(frame, (20000, 20000)),
        ):
            print_error(0, translate_out_of_memory("Reduce the size.")(function))
    """
    load_error, predict_error, *library_errors = python(code).splitlines()
    assert "size 8192x8192 would take more memory" in load_error
    assert "ran out of memory" in predict_error
    assert "(8192, 8192)" in predict_error
    assert len(library_errors) == 4
    assert all(error.endswith("Reduce the size.") for error in library_errors)


@pytest.mark.parametrize("message", ["could not create a primitive descriptor for the sum primitive", "size mismatch"])
def test_other_errors_are_not_translated(message):
    with pytest.raises(RuntimeError, match=message), translate_out_of_memory("Reduce the size."):
        raise RuntimeError(message)
