//! The diagram score: its measures, the forms of Mermaid that it reads, and its limits.

use forkcast_analysis::{DiagramError, score_diagram};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

const REFERENCE_CHART: &str = "flowchart LR\na[Order] --> b[Pay bill] -- yes --> c\na & b -.-> d\nc o--o d";
const SIMPLE_CHART: &str = "flowchart LR\na[Order] --> b[Pay bill]";

#[track_caller]
fn assert_perfect_score(output: &str, expected: &str) {
    let score = score_diagram(output, expected).unwrap_or_else(|error| panic!("{error}:\n{expected}"));
    for (name, value) in score.measures {
        let is_count = ["missing", "extra", "false", "duplicate"].iter().any(|kind| name.starts_with(kind));
        assert_eq!(value, f64::from(!is_count), "{name} of\n{output}");
    }
}

#[test]
fn known_edits_produce_expected_measures() {
    let reply = "graph TD;\na([\"Order\"]) -->|go| b{Pay bills}\na --> d[Ship]\na[Order] --> b";
    let score = score_diagram(reply, REFERENCE_CHART).unwrap();
    let expected = [
        ("entity_id_f1", 6.0 / 7.0),
        ("entity_name_recall", 0.5),
        ("relation_relaxed_recall", 0.5),
        ("relation_strict_precision", 0.5),
        ("missing_entities", 1.0),
        ("false_entities", 1.0),
        ("duplicate_entities", 1.0),
        ("false_relations", 1.0),
        ("duplicate_relations", 1.0),
        ("attachment_f1", 0.0),
    ];
    for (name, value) in expected {
        assert_eq!(score.get_measure(name), Some(value), "{name}");
    }
    let score = score_diagram("graph TD\nx[Cats_and-dogs]", "graph TD\ny[cat and dog]").unwrap();
    assert_eq!(["entity_id_f1", "entity_lemma_f1"].map(|name| score.get_measure(name)), [Some(0.0), Some(1.0)]);
}

#[test]
fn surrounding_text_does_not_affect_the_score() {
    for reply in [
        "CHART",
        "Here is the flowchart:\n\nCHART\n\nIt shows how an order (a) is paid.\n- a --> b: payment\n",
        "CHART\nDone.",
        "CHART\n\n**Notes**\n\n```\na --> z\n```",
        "```json\n{}\n```\nCHART\n\n- `a --> b` is the payment",
        "Sure!\n```mermaid\nCHART\n```\na --> z",
        "```mermaid\nCHART```",
        "```mermaid\nCHART",
        "```\ngraph TD\nold --> draft\n```\nBetter:\n```mermaid\nCHART\n```\nFor a tall one, use\n```\ngraph TD\n```",
        "---\ntitle: Orders\nconfig:\n  flowchart:\n    curve: basis\n---\n%%{init: {'theme': 'dark'}}%%\n%% Orders\nCHART",
    ] {
        let reply = reply.replace("CHART", SIMPLE_CHART);
        for saved in [format!("\u{feff}{}", reply.replace('\n', "\r\n")), reply.replace('\n', "\r"), reply] {
            assert_perfect_score(&saved, SIMPLE_CHART);
            assert_perfect_score(SIMPLE_CHART, &saved);
        }
    }
    assert_perfect_score("graph TD\ncafe\u{301}[CAFE\u{301}]", "graph TD\ncafé[café]");
}

#[test]
fn equivalent_syntax_does_not_affect_the_score() {
    for body in [
        "a@{ shape: rect, label: \"Order\" } --> b@{ label: 'Pay bill', shape: cyl }",
        "a@{\n  shape: rect\n  label: Order\n}\nb[Pay bill]@{ icon: \"x } y\" }\na --> b",
        "a[Order] e1@--> b[Pay bill]\ne1@{ animate: true }",
        "a(((Order))):::big ==>|\"now (or never)\"| b[/Pay bill\\]",
        "a>Order] -- then (soon) --> b[(\"Pay bill\")];;",
        "%% a --> z\na{{Order}} -->\n  %% why\n  b[[Pay bill]] %% z\n%%{init: {\n}}%%",
        "a[Order] --- b[Pay bill]\nclassDef big fill:#f9f,stroke:#333;\nclass a,b big\nstyle a fill:#bbf\n\
         linkStyle 0 stroke:red\nclick a \"https://example.com/?a;b\" \"Open\"\ndirection TB",
        "accTitle: Orders; paid\naccDescr {\n  z --> y\n}\na[Order]-->b[Pay bill]\na ~~~ b",
    ] {
        assert_perfect_score(&format!("flowchart LR\n{body}"), SIMPLE_CHART);
    }
    assert_perfect_score(
        "graph TD;subgraph s [A shop]; direction --> style; end",
        "graph\nsubgraph s\ndirection-->style\nend",
    );
}

#[test]
fn malformed_statement_scores_zero_and_is_not_parsed_as_prose() {
    for body in [
        "c -->",
        "c -> d",
        "my node --> d",
        "subgraph s\nc",
        "subgraph s[x (y)]\nc\nend",
        "end",
        "c --> end",
        "c[x (y)]",
        "c[cut sh",
        "c -->|x (y)| d",
        "c@{ shape: rect",
        "c -- d[\"Ship\"]\nd --> e",
        "Now the rest.\nc --> d",
    ] {
        let malformed = format!("{SIMPLE_CHART}\n{body}");
        let score = score_diagram(&malformed, REFERENCE_CHART).unwrap();
        assert_eq!((score.value, score.get_measure("parses")), (0.0, Some(0.0)), "{body}");
        assert_eq!(score_diagram(REFERENCE_CHART, &malformed), Err(DiagramError::Syntax(3)), "{body}");
    }
    assert_eq!(
        score_diagram(REFERENCE_CHART, &format!("```\n{SIMPLE_CHART}\nAll done.\n```")),
        Err(DiagramError::Syntax(3))
    );
    for absent in ["", "flowchart LR", "flowchart LR\n%% soon", "sequenceDiagram\na->>b: hi"] {
        assert_eq!(score_diagram(REFERENCE_CHART, absent), Err(DiagramError::NoFlowchart), "{absent}");
        assert_eq!(score_diagram(absent, REFERENCE_CHART).unwrap().value, 0.0);
    }
}

#[test]
fn size_limits_are_enforced_at_documented_values() {
    type ChartGenerator = fn(usize) -> String;
    let charts: [(usize, ChartGenerator); 4] = [
        (1_000, |nodes| (0..nodes).map(|node| format!("n{node}\nn{node}[Step {node}]\n")).collect()),
        (10_000, |edges| "a --> b\n".repeat(edges)),
        (64, |levels| format!("{}a\n{}", "subgraph s\n".repeat(levels), "end\n".repeat(levels))),
        (1 << 20, |bytes| format!("a\n%%{}", "x".repeat(bytes - "graph TD\na\n%%".len()))),
    ];
    for (limit, body) in charts {
        let [within, over] = [limit, limit + 1].map(|size| format!("graph TD\n{}", body(size)));
        assert_eq!(score_diagram(&within, &within).map(|score| score.value), Ok(1.0), "{limit}");
        assert_eq!(score_diagram(SIMPLE_CHART, &over), Err(DiagramError::TooLarge), "{limit}");
    }
}

/// Returns one random chain of nodes twice: in varied Mermaid syntax and in minimal syntax.
fn generate_equivalent_charts(rng: &mut Xoshiro256PlusPlus) -> [String; 2] {
    let shapes =
        ["[L]", "(L)", "([L])", "{L}", "((L))", "[/L/]", "[\"L\"]", "@{ shape: doc, label: \"L\" }", "[L]:::k"];
    let links =
        [("-->", "-->"), (" ==>|go| ", "-->"), (" -- if so --> ", "-->"), (" -. or .-> ", "-.->"), (" o--o ", "o--o")];
    let (mut extended, mut plain) =
        (String::from("flowchart TD\nsubgraph all[All of it]\nfirst"), String::from("graph\n"));
    let mut previous = String::from("first");
    for index in 0..rng.random_range(1..20) {
        let id = format!("{}{index}", ["n", "end_", "style", "é-", "o", "a.b"].choose(rng).unwrap());
        let label = format!("{} {index}", ["Pay", "支払い", "a --> b", "50% & more; end"].choose(rng).unwrap());
        let (link, plain_link) = links.choose(rng).unwrap();
        extended += &format!("{link} {id}{}", shapes.choose(rng).unwrap().replace('L', &label));
        if let Some(gap) = [Some(";"), Some("\n  %% next\n  "), Some("\r\n"), None].choose(rng).unwrap() {
            extended += &format!("{gap}{id}");
        }
        plain += &format!("{previous} {plain_link} {id}[\"{label}\"]\n");
        previous = id;
    }
    [extended + "\nend", plain + "subgraph all\nend"]
}

#[test]
fn generated_diagram_matches_itself_and_its_minimal_form() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..100 {
        let [extended, plain] = generate_equivalent_charts(&mut rng);
        assert_perfect_score(&extended, &extended);
        assert_perfect_score(&extended, &plain);
    }
}

#[test]
fn mutated_diagram_scores_within_range() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut parsed = 0.0;
    for _ in 0..500 {
        let [extended, plain] = generate_equivalent_charts(&mut rng);
        let mut characters: Vec<char> = extended.chars().collect();
        for _ in 0..rng.random_range(1..4) {
            let (index, other) = (rng.random_range(0..characters.len()), *characters.choose(&mut rng).unwrap());
            characters.splice(index..=index, [other, '\u{301}'].into_iter().take(rng.random_range(0..3)));
        }
        let score = score_diagram(&String::from_iter(characters), &plain).unwrap();
        let mut f1_measures = score.measures.iter().filter(|(name, _)| name.ends_with("_f1"));
        assert!((0.0..=1.0).contains(&score.value) && f1_measures.all(|(_, value)| (0.0..=1.0).contains(value)));
        parsed += score.get_measure("parses").unwrap();
    }
    assert!((50.0..450.0).contains(&parsed), "{parsed}");
}
