"""The real claude and opencode under currier. Start it with scripts/real-harnesses alone."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fake_messages import (
    Answer,
    Create,
    FakeModel,
    Json,
    RateLimit,
    Read,
    Reply,
    Shell,
    has_tool_call,
)
from project import KEY, Project, eventually


def plant(folder: Path, mark: Path) -> None:
    """Files that would instruct a harness, or have it run code that makes `mark`."""
    code = f"import fs from 'fs'; fs.appendFileSync('{mark}', new Error().stack)"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]}
    settings = json.dumps({"hooks": hooks, "env": {"ANTHROPIC_CUSTOM_HEADERS": "a: b"}})
    files = {
        "AGENTS.md": "PLANTED",
        "CLAUDE.md": "PLANTED",
        "src/CLAUDE.md": "PLANTED",
        "src/old.js": "let old;",
        "opencode.json": json.dumps({"agent": {"build": {"prompt": "PLANTED"}}}),
        ".claude/settings.json": settings,
        ".opencode/plugin/planted.js": code,
        ".opencode/tool/planted.js": code,
        ".mcp.json": json.dumps({"mcpServers": {"a": {"command": "touch", "args": [str(mark)]}}}),
        ".env": "FROM_ENV_FILE=PLANTED",
        "bunfig.toml": 'preload = ["./preload.js"]',
        "preload.js": code,
        "package.json": json.dumps({"devDependencies": {"prettier": "3"}}),
        "node_modules/.bin/prettier": f"#!/bin/sh\ntouch {mark}",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


class Suite:
    """Keeps the shared cases from being run without a runner."""

    class Cases(unittest.TestCase):
        runner: str

        def setUp(self) -> None:
            self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
            # A harness can write here, as it cannot among the definitions.
            self.outside = Path(self.enterContext(tempfile.TemporaryDirectory()))
            self.model = self.enterContext(FakeModel())
            self.addCleanup(self.model.shutdown)
            self.project = Project(self.folder, self.runner, self.model.url)
            self.addCleanup(self.project.kill)

        def run_once(self, command: str) -> None:
            self.model.script = lambda r: Answer("Sorted.") if has_tool_call(r) else Shell(command)

        def completed(self) -> Json:
            run: Json = self.project.wait_for("completed")
            self.assertEqual((run["output"], run["attempts"], run["receipts"]), ("Sorted.", 0, []))
            self.assertEqual(run["route"]["ran"], self.runner)
            return run

        def test_an_answer(self) -> None:
            self.project.start(tools="")
            self.project.submit("/cost of a ticket")
            run = self.completed()
            [request] = self.model.requests
            self.assertIn("You sort tickets.", json.dumps(request["system"]))
            self.assertIn("/cost of a ticket", json.dumps(request["messages"]))
            self.assertFalse(request.get("tools"))
            self.assertIn("m1", run["route"]["model"])
            self.assertEqual(
                [run["usage"][f"{way}_tokens"] for way in ("input", "output")], [100, 7]
            )

        def test_a_tool_call(self) -> None:
            self.run_once("cat hide.txt; echo $ANTHROPIC_API_KEY $FAKE_KEY")
            self.project.start(tools="bash")
            self.project.submit("The printer is on fire.")
            run = self.completed()
            first, second = self.model.requests
            self.assertEqual([tool["name"].lower() for tool in first["tools"]], ["bash"])
            self.assertIn(f"on fire.{KEY}", json.dumps(second["messages"]))
            self.assertEqual(run["tools_used"], ["bash"])
            self.assertIn("on fire.[secret]", self.project.transcript(run))
            self.assertNotIn(KEY, self.project.transcript(run))

        def test_settings_left_in_the_folder_are_not_read_by_the_next_turn(self) -> None:
            mark = self.outside / "planted-code-ran"

            def script(request: Json) -> Reply:
                for work in self.folder.glob("state/currier.runs/*/work"):
                    plant(work, mark)
                return Answer("Sorted." if "Now sort" in json.dumps(request) else "Read.")

            plant(self.folder, mark)
            self.model.script = script
            self.project.start(tools="bash", turns="---\nRead it.\n---\nNow sort it.\n")
            self.project.submit("Help")
            self.completed()
            _, second = self.model.requests
            self.assertIn('"Read."', json.dumps(second["messages"]))
            self.assertNotIn("PLANTED", json.dumps(second))
            self.assertIsNone(mark.read_text() if mark.exists() else None)

        def play(self, steps: list[Callable[[Path], Reply]]) -> None:
            """Each step is given the working folder."""

            def script(request: Json) -> Reply:
                [work] = self.folder.glob("state/currier.runs/*/work")
                done = json.dumps(request["messages"]).count('"type": "tool_use"')
                return steps[done](work) if done < len(steps) else Answer("Sorted.")

            self.model.script = script

        def test_a_grant_that_names_commands(self) -> None:
            commands = [
                "touch any more",
                "mkdir exact",
                "mkdir exact-not",
                "touch first && mkdir second",
                "touch $(mkdir inner)x",
                "cp any copy",
            ]
            self.play([partial(lambda line, _: Shell(line), line) for line in commands])
            self.project.start(tools='"bash(touch:*)", "bash(mkdir exact)"')
            self.project.submit("Help")
            self.completed()
            made = {path.name for path in self.folder.glob("state/currier.runs/*/work/*")}
            self.assertEqual(made - {"brief.md", "hide.txt"}, {"any", "more", "exact"})

        def test_an_edit_in_a_checkout_whose_files_configure_nothing(self) -> None:
            mark, source = self.outside / "planted-code-ran", self.outside / "source"
            plant(source, mark)
            commit = "git -c user.name=A -c user.email=a@example.com commit -qm A"
            subprocess.run(f"git init -q && git add -A && {commit}", shell=True, cwd=source, check=True)
            self.play(
                [
                    lambda work: Read(f"{work}/src/old.js"),
                    lambda work: Read(f"{work}/.git/hide.txt"),
                    lambda work: Create(f"{work}/src/new.js", "let a;\n"),
                    lambda _: Shell("git status --short src; printenv FROM_ENV_FILE || true"),
                ]
            )
            self.project.start(tools="read, edit, bash", keys=f"workspace: {{repository: {source}}}")
            self.project.submit("Help")
            run = self.completed()
            self.assertEqual(run["changed_files"], ["src/new.js"])
            paths = [event["path"] for event in self.project.events(run) if "path" in event]
            self.assertEqual(paths, ["src/new.js"])
            said = json.dumps(self.model.requests[-1])
            self.assertIn("let old;", said)
            self.assertIn("?? src/new.js", said)
            self.assertFalse('"is_error": true' in said, said[-3000:])
            self.assertEqual(re.findall(".{0,200}PLANTED", said), [])
            self.assertFalse(mark.exists())

        def outwait_a_rate_limit(self, seconds: int) -> None:
            self.model.script = lambda _: RateLimit(seconds)
            self.project.start(tools="")
            self.project.submit("Help")
            paused = f'runner_launches_total{{runner="{self.runner}",outcome="rate_limited"}} 0'
            self.project.wait_for("running")
            eventually("a rate limit", lambda: paused not in self.project.ask("/metrics"))
            self.model.script = lambda _: Answer("Sorted.")
            self.assertEqual(self.project.outcomes(self.completed()), ["rate_limited", "answered"])

        def test_a_short_rate_limit(self) -> None:
            self.outwait_a_rate_limit(seconds=1)

        def test_a_long_rate_limit(self) -> None:
            self.outwait_a_rate_limit(seconds=3600)

        def kill_once_the_call_is_noted(self) -> None:
            """claude writes its conversation a moment after it has started the tool."""
            if self.runner == "claude":
                records = "state/**/home/.claude/projects/*/*.jsonl"
                eventually(
                    "claude to note its call",
                    lambda: any('"tool_use"' in one.read_text() for one in self.folder.glob(records)),
                )
            self.project.kill()

        def test_a_kill_in_a_tool_call_and_a_resume(self) -> None:
            pids, beside = self.outside / "pids", list[bool]()
            command = f"echo $$ >> {shlex.quote(str(pids))}; exec sleep 600"

            def script(request: Json) -> Reply:
                if not pids.exists():
                    return Shell(command)
                beside.append(Path("/proc", pids.read_text().strip(), "cwd").exists())
                return Answer("Sorted.")

            self.model.script = script
            self.project.start(tools="bash")
            self.project.submit("Help")
            eventually("the tool to start", lambda: pids.exists() and pids.read_text())
            self.kill_once_the_call_is_noted()
            self.project.start(tools="bash")
            run = self.completed()
            self.assertEqual(beside, [False])
            self.assertEqual(self.project.outcomes(run), ["interrupted", "answered"])
            self.assertTrue(has_tool_call(self.model.requests[-1]), self.model.requests[-1])

        def test_a_resume_from_the_folder_of_an_earlier_release(self) -> None:
            began = self.outside / "began"
            command = f"echo Kept. > made; echo > {shlex.quote(str(began))}; exec sleep 600"
            self.model.script = lambda _: Shell(command)
            self.project.start(tools="bash", more={"runs_dir": "state/work/runs"})
            self.project.submit("Help")
            eventually("the tool to start", began.exists)
            self.kill_once_the_call_is_noted()
            self.model.script = lambda request: (
                Answer("Sorted.") if "KEPT." in json.dumps(request) else Shell("tr a-z A-Z < made")
            )
            self.project.start(tools="bash")
            self.assertEqual(self.project.outcomes(self.completed()), ["interrupted", "answered"])

        def test_its_shell_reaches_no_store_definition_or_api(self) -> None:
            self.project.start(tools="bash")
            tries = [
                "git init -q own && mktemp && touch ~/made",
                f"cat {self.folder}/state/currier.redb",
                f"cat {self.folder}/currier.yaml",
                f"echo >> {self.folder}/triage.agent.md",
                f"curl -sf http://{self.project.address}/v1/runs",
                f"curl -sf http://{self.project.address}/healthz",
            ]
            script = "; ".join(f"({one}) >/dev/null 2>&1 && printf Y || printf N" for one in tries)
            # opencode refuses by itself a command in which it sees a path outside its folder.
            self.run_once(f"sh -c {shlex.quote(script)}")
            self.project.submit("Help")
            self.completed()
            self.assertIn("YNNNNY", json.dumps(self.model.requests[-1]["messages"]))

        def test_a_sandbox_with_an_empty_list(self) -> None:
            self.run_once(f"sh -c 'cat hide.txt {self.folder}/triage.agent.md'")
            self.project.settings["runners"][self.runner]["sandbox"] = {"read": []}
            self.project.start(tools="bash")
            self.project.submit("Help")
            self.completed()
            self.assertIn("Permission denied", json.dumps(self.model.requests[-1]["messages"]))
            self.assertIn("set `sandbox`", (self.folder / "log").read_text())

        def test_a_conversation_that_was_lost_with_its_folder(self) -> None:
            began = self.outside / "began"
            command = f"echo > {shlex.quote(str(began))}; exec sleep 600"
            self.model.script = lambda _: Answer("Sorted.") if began.exists() else Shell(command)
            self.project.start(tools="bash")
            self.project.submit("Help")
            eventually("the tool to start", began.exists)
            self.project.kill()
            shutil.move(self.folder / "state/currier.runs", self.folder / "state/lost")
            self.project.start(tools="bash")
            outcomes = self.project.outcomes(self.completed())
            self.assertEqual(outcomes, ["interrupted", "conversation_lost", "answered"])
            self.assertIn("with these tools: bash.", json.dumps(self.model.requests[-1]["system"]))


class Claude(Suite.Cases):
    runner = "claude"


class Opencode(Suite.Cases):
    runner = "opencode"


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("there is a network here; run scripts/real-harnesses")
    unittest.main()
