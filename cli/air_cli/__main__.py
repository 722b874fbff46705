from air_cli.main import run

run()
