import pytest
from fedlung import FedlungError, Model
from safetensors.numpy import save_file


@pytest.fixture
def path(tables, run):
    return run(tables({"a": (30, 30)})).folder / "model.safetensors"


def test_a_model_reads_back_whole(path):
    assert Model.read(path.parent).to_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-9], "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        (lambda content: content.replace(b"covid", b"dovid"), "damaged"),
        (lambda content: content.replace(b'"fedlung":"1 ', b'"fedlung":"2 '), "format 2"),
        (lambda content: b"id,label\n", "not a fedlung model"),
    ],
)
def test_a_spoilt_file_is_refused(path, spoil, message):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(FedlungError, match=f"model.safetensors: .*{message}"):
        Model.read(path)


def test_another_programs_safetensors_is_refused(tmp_path):
    save_file({}, path := tmp_path / "other.safetensors")
    with pytest.raises(FedlungError, match="not a fedlung model"):
        Model.read(path)
