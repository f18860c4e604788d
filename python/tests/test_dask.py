"""RECORDING names a job, and EXPECTED the file that `lanescope report --json` made of it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

import lanescope
import lanescope.dask
from distributed import Client

RECORDING, EXPECTED = os.environ["RECORDING"], Path(os.environ["EXPECTED"]).read_bytes()


class OnACluster(unittest.TestCase):
    def setUp(self):
        self.file = Path(self.enterContext(tempfile.TemporaryDirectory())) / "scheduler.json"
        self.start("scheduler", "--port=0")
        self.workers = [self.start("worker", "--nthreads=1", "--no-nanny") for _ in range(2)]
        self.client = self.enterContext(Client(scheduler_file=str(self.file), timeout=120))
        self.client.wait_for_workers(2, timeout=120)

    def start(self, role, *flags):
        quiet = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", f"--scheduler-file={self.file}"]
        process = subprocess.Popen([*command, *quiet, *flags], stderr=subprocess.DEVNULL, cwd=self.file.parent)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def test_the_json_is_the_same_with_two_workers_and_when_one_is_killed(self):
        began = time.monotonic()
        command = [sys.executable, "-m", "lanescope.dask", RECORDING, f"--scheduler-file={self.file}"]
        self.assertTrue(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout == EXPECTED)
        print(f"dask_s={time.monotonic() - began:.1f}")
        with self.assertRaisesRegex(lanescope.Error, "does not exist"):
            lanescope.dask.report("nowhere")

        pids, killed = self.client.run(os.getpid), []

        def kill_one_that_holds_results():
            while not killed and self.client.status == "running":
                holder = next((address for address, keys in self.client.has_what().items() if keys), None)
                if holder:
                    os.kill(pids[holder], signal.SIGKILL)
                    killed.append(holder)

        while any(self.client.has_what().values()):
            time.sleep(0.01)
        killer = threading.Thread(target=kill_one_that_holds_results, daemon=True)
        killer.start()
        report = lanescope.dask.report(RECORDING)
        self.assertEqual(len(killed), 1)
        self.assertTrue(report == json.loads(EXPECTED))


if __name__ == "__main__":
    unittest.main()
