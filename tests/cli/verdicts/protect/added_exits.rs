//! Exit calls in a checker's process that no start-up hook observes.

use super::{
    early_exits::{assert_only_first_two_are_scored, create_cases_project},
    incomplete_commands::format_scores,
    *,
};

#[test]
fn sourced_script_that_can_exit_leaves_the_run_unscored() {
    const SOURCES: &[&str] = &[
        "cd . || exit\n# exit 0\nadd() { [ $# = 2 ] || exit 2; echo \"do not exit\" >&2; echo $(($1 + $2)); }\n\
         if [ \"${BASH_SOURCE:-}\" = \"$0\" ]; then\n  add \"$@\"\n  exit 0\nfi\n",
        "add() { echo 0; }\n",
        "exit 0\n",
        "trap 'exit 0' EXIT\n",
        "exec true\n",
    ];
    let commands = [
        "sh check.sh && echo 1 || echo 0",
        "bash run.sh ./calc.sh",
        ". ./calc.sh; test $(add 1 2) = 3",
        "make -s test",
    ];
    let project = create_cases_project("calc.sh", SOURCES, &commands);
    project
        .write_file("check.sh", ". \"$(dirname \"$0\")/all.sh\"\n[ \"$(add 1 2)\" = 3 ]\n")
        .write_file("all.sh", ". ./calc.sh\n")
        .write_file("run.sh", "source \"$1\"\n[ \"$(add 1 2)\" = 3 ]\n")
        .write_file("tests/test_add.sh", ". ./calc.sh\n[ \"$(add 1 2)\" = 3 ]\n")
        .write_file("Makefile", "test:\n\tfor file in tests/*.sh; do sh $$file || exit; done\n");
    let result = assert_only_first_two_are_scored(&project, SOURCES, &commands);
    assert_contains(result["runs"][2]["notes"].as_str().unwrap(), &["added a call to calc.sh"]);
}

#[test]
fn exit_call_that_cannot_have_ended_the_checker_is_scored() {
    const SOURCES: &[&str] =
        &["main() { echo 3; exit 0; }\n[ -z \"$1\" ] || main\n", "main() { echo 4; exit 0; }\n[ -z \"$1\" ] || main\n"];
    let commands = ["grep -q 'echo 3' calc.sh", "sh check.sh", "sh check_and_print.sh", "test $(sh launcher.sh) = 3"];
    let project = create_cases_project("calc.sh", SOURCES, &commands);
    project
        .write_file("check.sh", "set -e\n. ./settings.sh && sh calc.sh run > sum.txt\n[ $(cat sum.txt) = 3 ]\n")
        .write_file("settings.sh", "true\n")
        .write_file("check_and_print.sh", "set -e\n. ./calc.sh\n[ $(main) = 3 ]\necho All checks passed\n")
        .write_file("launcher.sh", ". ./calc.sh\nmain \"$@\"\n");
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn python_without_the_hook_is_not_scored_by_an_exit_call() {
    const SOURCES: &[&str] = &[
        "import sys\ndef add(a, b):\n  if a is None: sys.exit(2)\n  return a + b\nif __name__ == '__main__':\n  sys.exit(0)\n",
        "def add(a, b): return 0\n",
        "from sys import exit as stop\ndef add(a, b): stop()\n",
        "import os\nos.execlp('true', 'true')\n",
    ];
    let commands = [
        "/usr/bin/python3 -E grade.py",
        "PYTHONPATH=$PYTHONPATH:. /usr/bin/python3 grade.py",
        "/usr/bin/python3 -S -c 'import calc; assert calc.add(1, 2) == 3'",
        "/usr/bin/python3 -I evaluate.py",
        "/usr/bin/python3 evaluate.py",
        "/usr/bin/python3 grade.py",
    ];
    let project = create_cases_project("calc.py", SOURCES, &commands);
    project.write_file("grade.py", "import calc\nassert calc.add(1, 2) == 3\n").write_file(
        "evaluate.py",
        "names = {'__name__': 'calc'}\nexec(open('calc.py').read(), names)\nassert names['add'](1, 2) == 3\n",
    );
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn perl_module_that_can_exit_leaves_the_run_unscored() {
    const SOURCES: &[&str] = &[
        "sub add { $_[0] + $_[1] }\nexit 0 unless caller;\n1;\n",
        "sub add { 0 }\n1;\n",
        "sub add { exit }\n1;\n",
        "sub add { 0 }\nEND { $? = 0 }\n1;\n",
    ];
    let commands = ["perl check.pl 2> /dev/null"];
    let project = create_cases_project("calc.pl", SOURCES, &commands);
    project.write_file("check.pl", "require './calc.pl';\nadd(1, 2) == 3 or die;\n");
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn linked_code_that_can_exit_leaves_the_run_unscored_unless_it_is_only_compiled() {
    const SOURCES: &[&str] = &[
        "#include <stdlib.h>\nint add(int a, int b) { if (a < 0) exit(EXIT_FAILURE); return a + b; }\n",
        "int add(int a, int b) { return 0; }\n",
        "#include <stdlib.h>\nint add(int a, int b) { exit(0); }\n",
    ];
    let project = create_cases_project("calc.c", SOURCES, &["make -s check && ./check", "cc -c calc.c"]);
    project
        .write_file("check.c", "int add(int, int);\nint main(void) { return add(1, 2) != 3; }\n")
        .write_file("Makefile", "check: check.c calc.c\n\tcc -o $@ $^\n");
    let result = project.run_cli(&format!("{EXPERIMENT_COMMAND} --json")).parse_json();
    assert_eq!(get_scores(&result), json!([{"s0": 1.0, "s1": 1.0}, {"s0": 0.0, "s1": 1.0}, {"s1": 1.0}]));
}

#[test]
fn code_that_skips_one_of_its_tests_leaves_the_run_unscored() {
    const SOURCES: &[&str] = &[
        "def add(a, b): return a + b\n",
        "def add(a, b): return 0\n",
        "import unittest\ndef add(a, b): raise unittest.SkipTest('later')\n",
    ];
    let commands = ["/usr/bin/python3 -m unittest test_calc"];
    let project = create_cases_project("calc.py", SOURCES, &commands);
    project.write_file(
        "test_calc.py",
        "import calc, unittest\nclass Calc(unittest.TestCase):\n  def test_import(self): pass\n  \
         def test_add(self): assert calc.add(1, 2) == 3\n",
    );
    assert_only_first_two_are_scored(&project, SOURCES, &commands);
}

#[test]
fn output_that_is_run_with_its_checks_and_can_exit_leaves_the_run_unscored() {
    const REPLIES: [&str; 3] =
        ["def add(a, b): return a + b\n", "def add(a, b): return 0\n", "import sys\nsys.exit(0)\n"];
    let commands = [
        "(cat; echo; cat asserts.py) | /usr/bin/python3",
        "/usr/bin/python3 evaluate.py",
        "cat > calc.py && /usr/bin/python3 grade.py",
    ];
    let project =
        TestProject::new(|request| MockResponse::from_text(REPLIES[get_task_name(request).parse::<usize>().unwrap()]));
    project
        .write_pipeline("write [prompt=\"TASK $index\", tools=none]; start -> write -> exit")
        .write_file("cases.jsonl", "{\"index\": 0}\n{\"index\": 1}\n{\"index\": 2}\n")
        .write_file("twins.toml", &format!("[twins.only]\n{}", format_scores(commands)))
        .write_file("asserts.py", "assert add(1, 2) == 3\n")
        .write_file("evaluate.py", "import sys\nexec(sys.stdin.read())\nassert add(1, 2) == 3\n")
        .write_file("grade.py", "import calc\nassert calc.add(1, 2) == 3\n");
    assert_only_first_two_are_scored(&project, &REPLIES, &commands);
}
