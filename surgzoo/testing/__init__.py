"""Contract tests for plugins, usable with any test runner.

```python
@pytest.mark.parametrize("case", surgzoo.testing.cases("my-distribution"), ids=str)
def test_contract(case):
    case.run()
```
"""

from surgzoo.testing.contracts import Case, cases, check_plugin

__all__ = ["Case", "cases", "check_plugin"]
