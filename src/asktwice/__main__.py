from asktwice.cli import run

run()
