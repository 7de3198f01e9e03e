"""The command line."""


def main() -> None:
    # A spawned worker imports the script that started its parent, and so this module: keep that free.
    from crossplace.cli.app import app

    app(prog_name="crossplace")
