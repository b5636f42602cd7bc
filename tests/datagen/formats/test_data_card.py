"""The data card, and the license terms that stop an export."""

import json
import shutil
from collections import Counter

import pytest
from markdown_it import MarkdownIt

from assets_manifest.library import Library
from assets_manifest.licenses import has_unrecognized_license, is_restricted
from assets_manifest.schema import Asset
from datagen.formats.export import export_dataset
from shadeforge import open_dataset
from tests.support.cli_errors import get_error_line

MARKUP_CREDIT = "<script>x</script> | *Ann* [a](b) _c_ &amp; `d`\n# e"


@pytest.fixture(scope="module")
def tiny_export(tiny_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("card")
    export_dataset(tiny_dataset, directory, "webdataset", worker_count=1)
    return directory


@pytest.fixture
def set_terms(paper_dataset_copy):
    """Change the test panorama's record in the library, but not in the dataset."""

    def update_panorama(**terms):
        library = Library(paper_dataset_copy.with_name("library"))
        library.save_assets([library.panoramas["compass_test"].replace(**terms)])
        return library

    return update_panorama


@pytest.mark.parametrize("split", ["train", "test"])
def test_card_counts_tuples_by_lighting_class(tiny_dataset, tiny_export, split):
    expected = Counter(sample.lighting for sample in open_dataset(tiny_dataset).tuples(split))
    counts = json.loads((tiny_export / "card.json").read_text())["tuples"][split]
    assert Counter(counts) == expected + Counter(all=expected.total())
    row = f"| {split.capitalize()} | {' | '.join(map(str, counts.values()))} |"
    assert row in (tiny_export / "README.md").read_text()


def test_card_lists_settings_and_credits_every_asset(builtin_library, tiny_export):
    text = (tiny_export / "README.md").read_text()
    assert "| size | 160x120 |" in text
    for asset in builtin_library.assets:
        assert f"| {asset.id} | {asset.split} | {asset.licence} | {asset.credit} |" in text


def test_export_contains_no_local_path(paper_dataset, illumharmony_export):
    for path in (*illumharmony_export.rglob("*.json"), illumharmony_export / "README.md"):
        assert str(paper_dataset.parent) not in path.read_text()


def test_restricted_asset_stops_export(run_export, paper_dataset_copy, set_terms, output_directory):
    set_terms(redistributable=False)
    message = get_error_line(run_export(paper_dataset_copy, "iharmony4"))
    assert "compass_test" in message
    assert "--allow-restricted" in message
    assert not output_directory.exists()


def test_planned_restriction_applies_without_library(
    run_cli, run_export, paper_dataset_copy, set_terms
):
    library = set_terms(redistributable=False)
    assert run_cli("plan", library.directory, paper_dataset_copy).exit_code == 0
    shutil.rmtree(library.directory)
    result = run_export(paper_dataset_copy, "iharmony4")
    assert result.exit_code == 1
    assert "compass_test" in result.stderr


def test_card_warns_about_restricted_asset_until_mark_is_removed(
    run_cli, run_export, paper_dataset, paper_dataset_copy, output_directory
):
    library_directory = paper_dataset_copy.with_name("library")
    add_args = "assets", "add", library_directory, paper_dataset.with_name("compass_test.exr")
    run_cli(*add_args, "--no-redistributable")
    assert "CC0-1.0 (not redistributable)" in run_cli("assets", "list", library_directory).stdout
    assert run_export(paper_dataset_copy, "iharmony4", "--allow-restricted").exit_code == 0
    assert "Do not redistribute" in (output_directory / "README.md").read_text()
    run_cli(*add_args, "--redistributable")
    assert run_export(paper_dataset_copy, "iharmony4").exit_code == 0
    assert "Do not redistribute" not in (output_directory / "README.md").read_text()


@pytest.mark.parametrize(
    ("license_text", "expected"),
    [
        *((text, True) for text in ("CC-BY-ND-4.0", "cc by-nc-nd", "© Ann. All Rights Reserved")),
        *((text, True) for text in ("Do not redistribute", "non-redistributable", "Editorial")),
        ("CC Attribution-NonCommercial-NoDerivs", True),
        *((text, True) for text in ("not for distribution", "Distribution prohibited")),
        *((text, False) for text in ("CC0-1.0", "MIT", "CC-BY-NC-4.0", "unknown", "")),
        ("Free to use and redistribute", False),
    ],
)
def test_license_text_restricts_unmarked_asset(license_text, expected):
    asset = Asset(id="a", file="a", sha256="0" * 64, split="train", group="a", licence=license_text)
    assert is_restricted(asset) == expected
    assert not is_restricted(asset.replace(redistributable=True))


@pytest.mark.parametrize(
    ("license_text", "expected"),
    [
        *((text, True) for text in ("research only", "Renderpeople EULA", "MIT, research only")),
        *((text, False) for text in ("CC0", "cc by-sa 4.0", "The MIT License", "Apache-2.0")),
        *((text, False) for text in ("BSD-3-Clause", "Public Domain", "CC-BY-NC-4.0")),
        ("CC-BY-4.0 (http://creativecommons.org/licenses/by/4.0/)", False),
        ("https://example.com/terms", True),
    ],
)
def test_only_open_licenses_are_recognized(license_text, expected):
    asset = Asset(id="a", file="a", sha256="0" * 64, split="train", group="a", licence=license_text)
    assert has_unrecognized_license(asset) == expected


def test_unrecognized_license_is_named(run_export, paper_dataset_copy, set_terms, output_directory):
    set_terms(licence="Renderpeople EULA")
    note = '"Renderpeople EULA" is not a recognized open license (compass_test)'
    assert note in run_export(paper_dataset_copy, "iharmony4").stderr
    assert note in (output_directory / "README.md").read_text()


def test_restriction_seen_by_export_moves_with_the_dataset(
    run_export, paper_dataset_copy, set_terms
):
    library = set_terms(redistributable=False)
    run_export(paper_dataset_copy, "iharmony4")
    shutil.rmtree(library.directory)
    result = run_export(paper_dataset_copy, "iharmony4")
    assert "The library is not at" in result.stderr
    assert "not redistributable, by a mark or a license: compass_test" in result.stderr


def test_unknown_license_is_reported(run_export, paper_dataset_copy, set_terms):
    set_terms(licence="unknown")
    result = run_export(paper_dataset_copy, "iharmony4")
    assert result.exit_code == 0
    assert "unknown (compass_test)" in result.stderr


def test_illumharmony_extras_have_current_terms(
    run_export, paper_dataset_copy, set_terms, output_directory
):
    set_terms(credit="Ann")
    run_export(paper_dataset_copy, "illumharmony")
    extras = json.loads((output_directory / "test/shadeforge/extras.json").read_text())
    assert extras["panoramas"]["compass_test"]["asset"]["credit"] == "Ann"


def test_card_escapes_credits(run_export, paper_dataset_copy, set_terms, output_directory):
    set_terms(credit=MARKUP_CREDIT)
    run_export(paper_dataset_copy, "iharmony4")
    tokens = MarkdownIt().enable("table").parse((output_directory / "README.md").read_text())
    (cell,) = (token for token in tokens if "Ann" in token.content)
    children = [(child.type, child.content) for child in cell.children]
    assert children == [("text", MARKUP_CREDIT.replace("\n", " "))]


def test_report_escapes_credits(run_cli, paper_dataset_copy, set_terms, tmp_path):
    set_terms(credit=MARKUP_CREDIT)
    run_cli("report", paper_dataset_copy, tmp_path / "report.html", "--tuples", 1)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;x" in page
    assert "<script" not in page
