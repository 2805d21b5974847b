use std::process::Command;

use forkcast_graph::expand_command;

/// Values that would produce different output if a shell parsed them as code.
const INJECTION_VALUES: [&str; 7] =
    ["$(echo run)", "`echo run`", "'; echo run; '", "\"; echo run; \"", "*  ?", "a\nEOF\necho run", "\\ $HOME é"];

fn run_expanded_script(script: &str, value: &str) -> String {
    let (script, environment) =
        expand_command(script, &|name| matches!(name, "v" | "a.b" | "PATH").then(|| value.into()));
    let output = Command::new("bash").args(["-c", &script]).envs(environment).output().unwrap();
    String::from_utf8(output.stdout).unwrap() + &String::from_utf8(output.stderr).unwrap()
}

#[test]
fn value_is_not_evaluated_in_any_quoting_context() {
    for script in [
        "printf %s [$v]",
        "printf %s '[${a.b}]'",
        r#"printf %s "[$v]""#,
        "printf %s $'[$v]'",
        r#"printf %s "$(printf %s '[$v]')""#,
        r#"printf %s "`printf %s [$v]`""#,
        r#"printf %s "$(case x in x) printf %s [$v];; esac)""#,
        "# it's a comment\nprintf %s [$v]",
        "cat <<EOF\n[$v]\nEOF",
        "cat <<-'EOF'\n\t[$v]\n\tEOF",
        "cat <<EOF >/dev/null\nit's\nEOF\nprintf %s [$v]",
        "sh -c 'printf %s [$v]'",
        r#"bash -c "printf %s '[$v]'""#,
        r#"eval "printf %s [$v]""#,
        r#"printf %s "[${v:-default}]""#,
    ] {
        for value in INJECTION_VALUES {
            assert_eq!(run_expanded_script(script, value).trim_end(), format!("[{value}]"), "{script}");
        }
    }
}

#[test]
fn script_defined_variables_are_preserved() {
    assert_eq!(
        run_expanded_script(r#"x=1; echo $x \$v; [ $$ -gt 0 ] && echo $v; v=own; echo $v"#, "given"),
        "1 $v\ngiven\nown\n"
    );
    assert_eq!(run_expanded_script("for v in a b; do echo $v; done", "given"), "a\nb\n");
    assert_eq!(run_expanded_script("cat <<'EOF'\n$v $x `y` \\n\nEOF", "given"), "given $x `y` \\n\n");
    assert!(!run_expanded_script("echo $PATH", "given").contains("given"));
}

#[test]
fn arithmetic_context_accepts_only_integers() {
    for script in ["echo $(( ($v + 1) * 2 ))", "[[ $v -gt 1 ]] && echo 6", "(( $v > 1 )) && echo 6"] {
        assert_eq!(run_expanded_script(script, "2"), "6\n", "{script}");
        let error_output = run_expanded_script(script, "x[$(echo run >&2)]");
        assert!(
            error_output.contains("not a whole number") && !error_output.contains("run"),
            "{script}: {error_output}"
        );
    }
}
