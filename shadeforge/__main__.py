from shadeforge.cli import run_process

run_process()
