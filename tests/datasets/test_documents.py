import pytest

from asktwice.datasets.manifest.documents import parse_document
from asktwice.model.errors import InputError


@pytest.mark.parametrize(("name", "said"), [("dataset.json", "stands twice"), ("dataset.yaml", "is repeated")])
def test_a_key_that_stands_twice_is_an_error(name, said):
    with pytest.raises(InputError, match=said):
        parse_document(b'{"maxk": 10, "maxk": 100}', name)
