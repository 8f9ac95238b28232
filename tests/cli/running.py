from click.testing import CliRunner

from nn.cli import main


def t7(*arguments, status=0):
    """Runs the command in this process, checks its exit status, and gives what it printed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code in (status if isinstance(status, tuple) else (status,)), result.output
    return result.output
