import pytest

import surgzoo.testing


@pytest.mark.parametrize("case", surgzoo.testing.cases("acme-surgery"), ids=str)
def test_contract(case):
    case.run()
