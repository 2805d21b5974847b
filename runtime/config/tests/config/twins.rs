use std::path::Path;

use forkcast_config::{ClassifierMethod, HttpTurn, LiveTool, Ranking, Rewind, ScoreKind, TwinsFile};
use forkcast_graph::Mode;
use serde_json::json;

use crate::{assert_error_contains, create_temp_dir_with_files};

const FULL_TWINS_FILE: &str = r#"
    repeats = 3
    budget = { cost = 5.0, run = { turns = 40, tokens = 9000 } }
    workspace = { copy = ["cache"], setup = "uv sync" }
    user = { model = "lab/small", persona = "@@home" }
    classifier = { user_catalogue = "labels.json", bot_catalogue = "@examples.csv", methods = ["regex", "Model"] }
    tools.refund.fixture = { ok = true }
    tools.lookup = { live = true, command = "./lookup" }

    [twins.zeta]
    system = "@prompt.md"
    knowledge = ["kb/cards", "old/cards"]
    tools = "@tools.json"
    [twins.alpha]
    mode = "free-flow"
    knowledge = "./kb/cards/"
    retrieval = { style = "tools", ranking = "both" }
    params = { tone = "terse", count = 3 }
    nodes.draft = { prompt = "@prompt.md", temperature = 0 }
    budget.turns = 5

    [scores.solved]
    judge = "Solved?"
    range = [1, 5]
    [scores.exact]
    equals = true

    [[triggers]]
    tool = "transfer"
    rewind = "start"
"#;

fn parse_twins_file(text: &str) -> TwinsFile {
    TwinsFile::parse_text(text, Path::new("")).unwrap()
}

#[test]
fn full_twins_file_loads_and_round_trips_through_json() {
    let tools =
        r#"[{"type": "function", "function": {"name": "a"}}, {"name": "b", "input_schema": {"type": "object"}}]"#;
    let directory = create_temp_dir_with_files(&[
        ("twins.toml", FULL_TWINS_FILE),
        ("prompt.md", "\u{feff}Be kind.\r\n"),
        ("tools.json", tools),
        ("labels.json", r#"[{"subtipo": "HUMANO", "descricao": "d", "exemplo": "e", "pattern": "atendente"}]"#),
        ("examples.csv", "text,category\nHello,greeting\nHi,Greeting\n"),
        ("kb/cards/b.md", "B"),
        ("kb/cards/a/z.md", "Z"),
        ("kb/cards/logo.png", "\0"),
        ("kb/cards/.env", "private"),
        ("old/cards/c.md", "C"),
    ]);
    let file = TwinsFile::load_file(&directory.path().join("twins.toml")).unwrap();
    let [zeta, alpha] = &file.twins[..] else { panic!("two twins") };
    assert_eq!((&*file.control, zeta.control.as_deref(), alpha.control.as_deref()), ("zeta", None, Some("zeta")));
    assert_eq!(zeta.system.as_deref(), Some("Be kind.\n"));
    assert_eq!(zeta.tools.as_ref().unwrap()[1].parameters, json!({"type": "object"}));
    assert_eq!((alpha.mode, alpha.retrieval.ranking), (Some(Mode::FreeFlow), Ranking::Both));
    assert_eq!((alpha.run_budget.turns, alpha.run_budget.tokens), (Some(5), Some(9000)));
    assert_eq!((&*alpha.params["count"], alpha.nodes["draft"].settings.temperature), ("3", Some(0.0)));

    assert_eq!(json!([zeta.knowledge, alpha.knowledge]), json!([["cards", "cards_2"], ["cards"]]));
    assert_eq!(
        json!(file.collections["cards"]),
        json!([{"name": "a/z.md", "text": "Z"}, {"name": "b.md", "text": "B"}])
    );
    assert!(matches!(&file.notes[..], [note] if note.contains("logo.png")));

    assert_eq!((&*file.scores[0].name, file.scores[0].range), ("solved", [1.0, 5.0]));
    assert_eq!((&file.scores[1].kind, file.triggers[0].rewind), (&ScoreKind::Equals, Rewind::Start));
    assert_eq!(file.user.persona.as_deref(), Some("@home"));
    assert_eq!(file.tools["refund"].fixture.as_deref(), Some(r#"{"ok":true}"#));
    assert!(matches!(file.tools["lookup"].live, Some(LiveTool::Command { .. })));
    let classifier = file.classifier.as_ref().unwrap();
    assert_eq!(
        (&classifier.methods[..], classifier.models.len()),
        (&[ClassifierMethod::Regex, ClassifierMethod::Model][..], 1)
    );
    assert_eq!(
        json!([classifier.user_labels[0].examples, classifier.bot_labels[0].examples]),
        json!([["e"], ["Hello", "Hi"]])
    );
    assert_eq!(serde_json::from_str::<TwinsFile>(&serde_json::to_string(&file).unwrap()).unwrap(), file);
}

#[test]
fn explicit_controls_form_separate_pairs() {
    let file = parse_twins_file("twins = { a = {}, a_free.control = 'a', b = {}, b_free.control = 'b' }");
    let controls: Vec<_> = file.twins.iter().map(|twin| twin.control.as_deref()).collect();
    assert_eq!(controls, [None, Some("a"), None, Some("b")]);
}

#[test]
fn user_message_cannot_change_request_structure() {
    let file = parse_twins_file(
        r#"[twins.a.http]
        url = "https://bot.example"
        reply = "answer"
        request = { q = "Say: $message", history = "$messages", ids = ["${conversation}"], price = "$5" }"#,
    );
    let turn = HttpTurn { message: "\"}, $system", messages: &json!([1]), system: "S", conversation: "c" };
    let expected = json!({"q": "Say: \"}, $system", "history": [1], "ids": ["c"], "price": "$5"});
    assert_eq!(file.twins[0].http.as_ref().unwrap().build_request_body(&turn), expected);
}

#[test]
fn invalid_values_are_rejected() {
    for (text, expected) in [
        ("repeats = 0", "a whole number from 1"),
        ("sample = 10", "a number from 0 to 1"),
        ("control = 'curent'", "did you mean `current`?"),
        ("twins.b.control = 'b'", "its own control"),
        ("twins.'../b' = {}", "no slash"),
        ("twins.b.system = '@missing.md'", "missing.md: cannot be read"),
        ("twins.b.retrieval = 'tools'", "no effect without `knowledge`"),
        ("twins.b.http = { url = 'http://b.example', reply = 'r', headers.Authorization = 'x' }", "looks like a key"),
        ("twins.b.http = { url = 'http://b.example', reply = 'r', headers.X-Pat = 'ghp_0123456789abcdef' }", "a key"),
        ("scores.s.jugde = 'x'", "did you mean `judge`?"),
        ("scores.s.guard = true", "needs one of `judge`"),
        ("scores.s = { matches = 'a', called = 'b' }", "has both `matches` and `called`"),
        ("scores.s.matches = '(a'", "not a valid regex: unclosed group"),
        ("scores.s.contains = '30 days'", "use `matches`"),
        ("scores.s = { equals = true, range = [1, 0] }", "the lower first"),
        ("triggers = [{ tool = 't', rewind = -1 }]", "a number of user messages"),
        ("tools.t.command = 'refund'", "no effect without `live = true`"),
        ("tools.t.live = true", "needs one of `command`, `url`"),
        ("workspace.copy = ['../x']", "inside the workspace"),
    ] {
        let text = format!("twins.current = {{}}\n{text}");
        let error = TwinsFile::parse_text(&text, Path::new("")).unwrap_err();
        assert_error_contains(&error, expected);
        assert_eq!(error.line, Some(2), "{error}");
    }
    assert_error_contains(TwinsFile::parse_text("", Path::new("")).unwrap_err(), "[twins.NAME]");
}

#[test]
fn truncated_or_corrupted_file_does_not_panic() {
    let text =
        "seed = 1\n[twins.'ação']\nsystem = \"\"\"é\n\"\"\"\nparams = { a = [1, 2] }\n[[triggers]]\npattern = 'ç+'\n";
    assert_eq!(parse_twins_file(text).seed, 1);
    for (offset, _) in text.char_indices() {
        let (before, after) = text.split_at(offset);
        for corrupted in
            [before.to_owned(), format!("{before}é{after}"), format!("{before}\"{after}"), format!("{before}\r{after}")]
        {
            if let Err(error) = TwinsFile::parse_text(&corrupted, Path::new("")) {
                assert!(error.line.is_some_and(|line| line <= 8), "{error}");
            }
        }
    }
}

#[test]
fn names_match_in_either_unicode_form_and_must_differ_by_more_than_case() {
    let parse = |text: &str| TwinsFile::parse_text(text, std::path::Path::new("."));
    let file = parse("control = 'caf\u{e9}'\ntwins.a = {}\ntwins.'cafe\u{301}'.params.'e\u{301}' = 1").unwrap();
    assert_eq!(&*file.find_twin(&file.control).unwrap().params["\u{e9}"], "1");
    assert_error_contains(
        parse("twins.small = {}\ntwins.Small = {}").unwrap_err(),
        "another twin has the name `Small`",
    );
    assert_error_contains(
        parse(&format!("twins.a = {{}}\n{}", "[[triggers]]\ntool = 't'\n".repeat(101))).unwrap_err(),
        "limit of 100",
    );
}
