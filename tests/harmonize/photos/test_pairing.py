import pytest

from harmonize.errors import PairingError
from harmonize.photos.pairing import FileGroups, list_images

ROLE_WORDS = {"mask": "mask", "bg": "background"}


def create_groups(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return FileGroups(directory, ROLE_WORDS, "photo")


@pytest.mark.parametrize(
    "mask_name",
    ["a_mask.png", "A-MASK.PNG", "a mask.png", "a_bg.mask.png", "masks/a.png", "a/mask.png"],
)
def test_mask_spellings_belong_to_the_same_group(tmp_path, mask_name):
    groups = create_groups(tmp_path, "images/a.jpg", mask_name)
    assert groups.groups == {
        ("a",): {"photo": [tmp_path / "images/a.jpg"], "mask": [tmp_path / mask_name]}
    }


def test_role_word_needs_a_separator(tmp_path):
    assert create_groups(tmp_path, "damask.png").find_names("photo") == [("damask",)]


def test_missing_role_error_suggests_a_file_name(tmp_path):
    with pytest.raises(PairingError, match=r"a\.jpg has no mask image\. Add a_mask\.png"):
        create_groups(tmp_path, "a.jpg").get_path(("a",), "mask")


def test_two_candidates_raise_pairing_error(tmp_path):
    with pytest.raises(PairingError, match="match the same name"):
        create_groups(tmp_path, "a_mask.png", "masks/a.png").get_path(("a",), "mask")


def test_listing_skips_hidden_files_and_symlink_cycles(tmp_path):
    create_groups(tmp_path, "set/a.png", "set/._a.png", "__MACOSX/a.png", "notes.txt")
    (tmp_path / "set" / "parent").symlink_to(tmp_path)
    assert list(list_images(tmp_path, max_depth=3)) == [tmp_path / "set/a.png"]
