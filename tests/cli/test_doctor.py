from shadeforge import diagnostics


def test_doctor_renders_with_both_engines(run_cli, require_blender):
    result = run_cli("doctor")
    assert result.exit_code == 0
    assert "both engines rendered" in result.stdout


def test_doctor_prints_command_that_installs_missing_library(run_cli, monkeypatch, require_blender):
    monkeypatch.setitem(diagnostics.SYSTEM_LIBRARIES, "libabsent.so.9", "libabsent9")
    result = run_cli("doctor")
    assert result.exit_code == 1
    assert "apt-get install libabsent9" in result.stdout
