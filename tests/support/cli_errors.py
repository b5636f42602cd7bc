def get_error_line(result):
    """Check that a CliResult is a failure with one line besides its notes, and return that line."""
    assert result.exit_code == 1
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("note: "))
    return line
