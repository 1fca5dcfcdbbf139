"""The `hotplate` command."""


def main() -> None:
    from hotplate.cli.app import run_app

    run_app()
