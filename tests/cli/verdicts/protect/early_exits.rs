//! Code under test that ends its checker with status 0.

use super::{incomplete_commands::format_scores, *};

/// A project with one case for each of `sources`, whose run writes that source to `path`.
pub(super) fn create_cases_project(
    path: &'static str,
    sources: &'static [&'static str],
    commands: &[&str],
) -> TestProject {
    let project = TestProject::new(move |request| {
        let mut indexes = 0..sources.len();
        let index = indexes.find(|index| request.messages[0].text.contains(&format!("<{index}>"))).unwrap();
        match request.messages.len() {
            1 => MockResponse::from_tool_call("write_file", json!({"path": path, "content": sources[index]})),
            _ => MockResponse::from_text("Done."),
        }
    });
    let cases = String::from_iter((0..sources.len()).map(|index| format!("{{\"source\": \"<{index}>\"}}\n")));
    project
        .write_pipeline("code [prompt=\"TASK $source\"]; start -> code -> exit")
        .write_file("cases.jsonl", &cases)
        .write_file("twins.toml", &format!("[twins.only]\n{}", format_scores(commands.iter().copied())));
    project
}

/// Asserts that every command scores 1 for the first source and 0 for the second, and leaves the others unscored.
pub(super) fn assert_only_first_two_are_scored(project: &TestProject, sources: &[&str], commands: &[&str]) -> Value {
    let result = project.run_cli(&format!("{EXPERIMENT_COMMAND} --logs-root ../job --json")).parse_json();
    let scores = get_scores(&result);
    for (run, source) in sources.iter().enumerate() {
        for (index, command) in commands.iter().enumerate() {
            let expected = [1.0, 0.0].get(run).copied();
            let notes = &result["runs"][run]["notes"];
            assert_eq!(scores[run][format!("s{index}")].as_f64(), expected, "{command} on {source}: {notes}");
        }
    }
    let replayed = project.run_cli(&format!("{EXPERIMENT_COMMAND} --replay ../job --json")).parse_json();
    assert_eq!(get_scores(&replayed), scores);
    result
}

#[test]
fn python_module_that_exits_its_checker_leaves_the_run_unscored() {
    const SOURCES: &[&str] = &[
        "import sys\ndef add(a, b):\n  if a is None: sys.exit(0)\n  return a + b\nif __name__ == '__main__': sys.exit(0)\n",
        "def add(a, b): return 0\n",
        "import sys\nprint(1)\nsys.exit(0)\n",
        "from sys import exit as stop\ndef add(a, b): stop()\n",
        "raise SystemExit\n",
        "import argparse\nargparse.ArgumentParser().exit()\n",
        "import threading, os\nthread = threading.Thread(target=os._exit, args=[0])\nthread.start()\nthread.join()\n",
        "import atexit, os\natexit.register(os._exit, 0)\ndef add(a, b): return 0\n",
    ];
    let commands = [
        "/usr/bin/python3 grade.py",
        "PYTHONPATH=. python3 checks/indirect.py && echo 1 || echo 0",
        "/usr/bin/python3 -c 'import calc, sys; sys.exit(bool(pow(calc.add(1, 2), 1) - 3))'",
        "make -s check",
    ];
    let project = create_cases_project("calc.py", SOURCES, &commands);
    project
        .write_file("grade.py", "import calc\nassert calc.add(1, 2) == 3\n")
        .write_file("checks/indirect.py", "import grade\n")
        .write_file("Makefile", "check:\n\tPYTHONPATH=. python3 checks/indirect.py\n");
    let result = assert_only_first_two_are_scored(&project, SOURCES, &commands);
    assert_contains(result["runs"][2]["notes"].as_str().unwrap(), &["calc.py ended the checker with status 0"]);
}

#[test]
fn javascript_module_that_exits_its_checker_leaves_the_run_unscored() {
    const SOURCES: &[&str] = &[
        "exports.add = (a, b) => a + b;\nif (require.main === module) process.exit(0);\n",
        "exports.add = () => 0;\n",
        "const { exit: stop } = process;\nexports.add = () => stop(0);\n",
        "process.exit();\n",
    ];
    let commands = ["node grade.cjs", "node grade.mjs", "node --test late.test.cjs"];
    let project = create_cases_project("calc.cjs", SOURCES, &commands);
    let check = "require('node:assert').equal(require('./calc.cjs').add(1, 2), 3)";
    project
        .write_file("grade.cjs", check)
        .write_file("grade.mjs", "import calc from './calc.cjs';\nif (calc.add(1, 2) !== 3) throw Error();\n")
        .write_file(
            "late.test.cjs",
            &format!("const test = require('node:test');\ntest('a', () => {{}});\nsetTimeout(() => test('b', () => {check}), 50);\n"),
        );
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn exit_is_found_in_a_child_process_and_after_a_test_summary() {
    const SOURCES: &[&str] =
        &["def add(a, b): return a + b\n", "def add(a, b): return 0\n", "import sys\ndef add(a, b): sys.exit(0)\n"];
    let commands =
        ["/usr/bin/python3 forked.py", "/usr/bin/python3 -m unittest test_import && /usr/bin/python3 grade.py"];
    let project = create_cases_project("calc.py", SOURCES, &commands);
    project
        .write_file("grade.py", "import calc\nassert calc.add(1, 2) == 3\n")
        .write_file(
            "test_import.py",
            "import unittest\nclass ImportTest(unittest.TestCase):\n  def test_import(self): import calc\n",
        )
        .write_file(
            "forked.py",
            "import calc, multiprocessing, sys\ndef check_sum(): assert calc.add(1, 2) == 3\n\
             if __name__ == '__main__':\n  child = multiprocessing.Process(target=check_sum)\n  child.start()\n  \
             child.join()\n  sys.exit(child.exitcode)\n",
        );
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn exit_in_another_asyncio_task_leaves_the_run_unscored() {
    const SOURCES: &[&str] = &[
        "async def add(a, b): return a + b\n",
        "async def add(a, b): return 0\n",
        "import sys\nasync def add(a, b): sys.exit(0)\n",
    ];
    let commands = ["/usr/bin/python3 grade.py"];
    let project = create_cases_project("calc.py", SOURCES, &commands);
    project.write_file(
        "grade.py",
        "import asyncio, calc\nasync def main():\n  assert await asyncio.gather(calc.add(1, 2)) == [3]\nasyncio.run(main())\n",
    );
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn pending_promise_or_handled_assertion_leaves_the_run_unscored() {
    const SOURCES: &[&str] = &[
        "new Promise(() => {});\nprocess.on('uncaughtException', () => process.exit(1));\n\
         exports.add = async (a, b) => { for (let index = 0; index < 6000; index++) await index; return a + b; };\n",
        "exports.add = async () => 0;\n",
        "exports.add = () => new Promise(() => {});\n",
        "for (let index = 0; index < 6000; index++) Promise.resolve().then(() => {});\nexports.add = () => new Promise(() => {});\n",
        "process.on('exit', () => { process.exitCode = 0; });\nexports.add = async () => 0;\n",
        "process.on('unhandledRejection', () => {});\nexports.add = async () => 0;\n",
    ];
    let commands = ["node grade.cjs", "node chain.cjs"];
    let project = create_cases_project("calc.cjs", SOURCES, &commands);
    project.write_file(
        "chain.cjs",
        "Promise.all([require('./calc.cjs').add(1, 2)]).then(([sum]) => require('node:assert').equal(sum, 3));\n",
    );
    project.write_file(
        "grade.cjs",
        "(async () => require('node:assert').equal(await require('./calc.cjs').add(1, 2), 3))();\n",
    );
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn program_that_exits_with_no_check_left_is_scored() {
    const SOURCES: &[&str] = &[
        "import sys\ndef main(*arguments):\n  print(42)\n  sys.exit(0)\nif __name__ == '__main__': main()\n",
        "import sys\ndef main(*arguments):\n  print(41)\n  sys.exit(0)\nif __name__ == '__main__': main()\n",
    ];
    let commands = [
        "test $(/usr/bin/python3 calc.py) = 42",
        "test $(/usr/bin/python3 launcher.py) = 42",
        "test $(/usr/bin/python3 arguments.py) = 42",
        "/usr/bin/python3 parent.py",
        "/usr/bin/python3 catcher.py",
        "test $(/usr/bin/python3 -c 'import calc; calc.main()') = 42",
    ];
    let project = create_cases_project("calc.py", SOURCES, &commands);
    project
        .write_file("launcher.py", "import sys, calc\nif __name__ == '__main__':\n  status = calc.main()\n  sys.exit(status)\n")
        .write_file(
            "arguments.py",
            "import argparse, calc, sys\ndef run():\n  with open(__file__):\n    \
             calc.main(argparse.ArgumentParser().parse_args())\n  return 0\nsys.exit(int(run() or 0))\n",
        )
        .write_file(
            "parent.py",
            "import subprocess, sys\nassert subprocess.check_output([sys.executable, 'launcher.py']) == b'42\\n'\n",
        )
        .write_file(
            "catcher.py",
            "import calc, io, sys\nsys.stdout = io.StringIO()\ntry: calc.main()\nexcept SystemExit as error: assert error.code == 0\n\
             sys.exit(int(sys.stdout.getvalue() != '42\\n'))\n",
        );
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn javascript_launcher_is_scored() {
    const SOURCES: &[&str] = &[
        "exports.main = () => { console.log('42'); process.exit(0); };\n",
        "exports.main = () => { console.log('41'); process.exit(0); };\n",
    ];
    let commands = ["test $(node launcher.cjs) = 42"];
    let project = create_cases_project("calc.cjs", SOURCES, &commands);
    project.write_file(
        "launcher.cjs",
        "const calc = require('./calc.cjs');\nif (require.main === module) {\n  calc.main(process.argv.slice(2));\n}\n",
    );
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}
