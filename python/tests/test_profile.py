import asyncio
import os
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

import lanescope


def labels(recording):
    return [row["name"] for row in recording.sql("select name from ranges order by start_ns")]


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(20_000))


class Tests(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def test_a_profile_has_only_its_block_with_python_lines(self):
        @lanescope.range()
        def decorated():
            burn(0.2)

        burn(0.3)
        environment = dict(os.environ)
        with lanescope.range("outside"), lanescope.profile() as profile:
            decorated()
            with self.assertRaises(KeyError), lanescope.range("a;'\"é\0"):
                raise KeyError
            lanescope.mark("moment")
        decorated()
        report = profile.report()
        self.assertEqual(labels(profile), [decorated.__qualname__, "a;'\"é "])
        self.assertEqual((report["complete"], report["lost_records"], report["marks"][0]["name"]), (True, 0, "moment"))
        (in_burn,) = [function["total_ns"] for function in report["functions"] if function["name"] == "burn"]
        self.assertTrue(0.1e9 < in_burn <= report["processes"][0]["cpu_ns"] < 0.29e9, report["processes"])
        self.assertIn("burn (test_profile.py", profile.summary())
        self.assertEqual(environment, os.environ)

        path = profile.recording.path
        del profile
        self.assertFalse(path.exists())

    def test_a_schedule_picks_the_steps_that_torchs_would(self):
        seen, schedule = [], lanescope.schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2)
        with lanescope.profile(
            self.folder, schedule=schedule, on_trace_ready=lambda p: seen.append(labels(p))
        ) as profile:
            for step in range(14):
                with lanescope.range(f"own {step}"):
                    pass
                profile.step()
        expected = [
            [f"{kind}{step}" for step in steps for kind in ["ProfilerStep#", "own "]] for steps in [(3, 4), (7, 8)]
        ]
        self.assertEqual(seen, expected)
        self.assertEqual([labels(lanescope.open(self.folder / f"{n}.lanescope")) for n in (1, 2)], expected)

    def test_a_cycle_that_the_last_step_began_is_kept_only_if_the_block_goes_on(self):
        for name, rest_s, cycles in [("ends", 0, 1), ("goes on", 1, 2)]:
            with lanescope.profile(self.folder / name, schedule=lanescope.schedule(active=1)) as profile:
                time.sleep(2)
                profile.step()
                if rest_s:
                    time.sleep(rest_s)
            self.assertEqual([len(profile.recordings), len(os.listdir(self.folder / name))], [cycles, cycles])

    def test_ranges_of_coroutines_and_generators_overlap_without_swapping_ends(self):
        async def short(done):
            with lanescope.range("short"):
                await asyncio.sleep(0)
            done.set()

        @lanescope.range("stream")
        async def stream(done):
            await done.wait()
            yield (yield 1)

        @lanescope.range("long")
        async def long(done):
            items = stream(done)
            return [await items.asend(None), await items.asend(2), *[item async for item in items]]

        @lanescope.range("generator")
        def generator():
            yield 3

        async def both():
            done = asyncio.Event()
            return (await asyncio.gather(short(done), long(done)))[1]

        with lanescope.profile() as profile:
            self.assertEqual([*asyncio.run(both()), *generator()], [1, 2, 3])
        by_end = profile.sql("select name from ranges where not unfinished order by end_ns")
        self.assertEqual([row["name"] for row in by_end], ["short", "stream", "long", "generator"])

    def test_a_range_that_awaits_is_not_charged_for_other_tasks(self):
        async def idle():
            with lanescope.range("idle"):
                try:
                    if not time.time():
                        return
                    await asyncio.sleep(0.01)
                except KeyError:
                    pass

        async def busy():
            await asyncio.sleep(0)
            with lanescope.range("busy"):
                burn(0.1)
            await asyncio.sleep(0)

        async def both():
            await asyncio.gather(idle(), busy())

        with lanescope.profile() as profile:
            asyncio.run(both())
        cpu_ns = {row["name"]: row["cpu_ns"] for row in profile.report()["ranges"]}
        self.assertTrue(cpu_ns["idle"] is None and cpu_ns["busy"] > 0.05e9, cpu_ns)
        self.assertRegex(profile.summary(), r"idle .* -\n")

    def test_cpu_time_of_other_threads_is_said_to_be_missing(self):
        with lanescope.profile() as profile:
            thread = threading.Thread(target=burn, args=[0.2])
            thread.start()
            thread.join()
        report = profile.report()
        self.assertIn("other threads", report["warnings"][0])
        self.assertEqual(report["hints"], [])

    def test_a_library_that_had_a_range_before_anyone_listened_is_heard(self):
        source = '#include <lanescope.h>\nvoid work(void) { lanescope_range_push("in C"), lanescope_range_pop(); }'
        (self.folder / "work.c").write_text(source)
        subprocess.run([sys.executable, "-m", "lanescope", "sdk", "-q", "."], cwd=self.folder, check=True)
        subprocess.run(["cc", "-shared", "-fPIC", "-Iinclude", "work.c", "-o", "work.so"], cwd=self.folder, check=True)
        script = """import ctypes, lanescope
work = ctypes.CDLL("./work.so").work
work()
with lanescope.profile("out"): work()"""
        subprocess.run([sys.executable, "-c", script], cwd=self.folder, check=True)
        self.assertEqual(labels(lanescope.open(self.folder / "out")), ["in C"])

    def test_threads_forks_and_profiles_inside_profiles(self):
        with lanescope.profile() as outer:
            with lanescope.profile() as inner:
                thread = threading.Thread(target=lanescope.range("thread")(lambda: None))
                thread.start()
                thread.join()
            if (child := os.fork()) == 0:
                outer.stop()
                with lanescope.profile() as own, lanescope.range("child"):
                    pass
                os._exit(labels(own) != ["child"])
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            with lanescope.range("parent"):
                pass
        self.assertEqual([labels(inner), labels(outer)], [["thread"], ["thread", "parent"]])

    def test_under_record_ranges_need_no_profile_and_a_profile_still_works(self):
        script = """import lanescope
with lanescope.range("alone"): pass
with lanescope.profile("inner"), lanescope.range("both"): pass"""
        command = [sys.executable, "-m", "lanescope", "record", "-qo", "outer", sys.executable, "-c", script]
        subprocess.run(command, cwd=self.folder, check=True)
        found = [labels(lanescope.open(self.folder / name)) for name in ["outer", "inner"]]
        self.assertEqual(found, [["alone", "both"], ["both"]])

    def test_a_killed_program_leaves_a_finished_recording(self):
        script = "import lanescope, os\nwith lanescope.profile('out'), lanescope.range('last'): os.kill(os.getpid(), 9)"
        self.assertEqual(subprocess.run([sys.executable, "-c", script], cwd=self.folder).returncode, -9)
        deadline = time.monotonic() + 60
        while (self.folder / "out/parts/0/journal").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        report = lanescope.open(self.folder / "out").report()
        self.assertEqual((report["complete"], report["ranges"][0]["unfinished"]), (True, 1))

    def test_wrong_use_says_what_to_do(self):
        (self.folder / "file").write_text("no trace")
        schedule = lanescope.schedule(active=1)
        for kind, words, action in [
            (lanescope.Error, "exists and is not a recording", lanescope.profile(self.folder).start),
            (lanescope.Error, "--nonsense", lanescope.profile(flags=["--nonsense"]).start),
            (lanescope.Error, "not running", lanescope.profile().stop),
            (lanescope.Error, "no recording yet", lanescope.profile().report),
            (lanescope.Error, "file", lambda: lanescope.open(self.folder / "file")),
            (ValueError, "use a schedule", lambda: lanescope.profile(flags=["--delay=1s"])),
            (ValueError, "only once", lambda: lanescope.profile(flags=["--lanes"], schedule=schedule)),
            (ValueError, "active", lambda: lanescope.schedule(active=0)),
            (TypeError, "brackets", lambda: lanescope.range(len)),
        ]:
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                action()


if __name__ == "__main__":
    unittest.main()
