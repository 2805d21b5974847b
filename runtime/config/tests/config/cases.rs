use forkcast_config::{Case, InputError, read_cases};

use crate::{assert_error_contains, create_temp_dir_with_files};

fn read_cases_from_text(text: &str) -> Result<Vec<Case>, InputError> {
    let directory =
        create_temp_dir_with_files(&[("cases/all", text), ("cases/a.txt", "from a file"), ("outside.txt", "private")]);
    read_cases(&directory.path().join("cases/all"))
}

fn build_case(id: &str, question: &str, expected: Option<&str>) -> Case {
    Case { id: id.into(), expected: expected.map(Into::into), params: [("question".into(), question.into())].into() }
}

#[test]
fn every_file_format_parses_to_the_same_cases() {
    for text in [
        "{\"id\": 1, \"question\": \"a, b\", \"expected\": \"ç\"}\n\n{\"id\": \"2\", \"question\": \"@c\"}\n",
        "\u{feff}[\r\n {\"question\": \"a, b\", \"Expected\": \"ç\"},\r\n{\"question\": \"@c\", \"expected\": null}\r\n]",
        "id,question,expected\n1,\"a, b\",ç\n2,@c\n",
        "\u{feff}My cases, March;;\r\n;;\r\nID; Question ;EXPECTED\r\n1;a, b;ç\r\n;;\r\n2;@c;\r\n",
        "sep=;\nid;question;expected;\n1;a, b;ç;\n2;@c;;\n",
        "Expected\n\nid\tquestion\texpected\n1\ta, b\tç\n2\t@c\t",
    ] {
        assert_eq!(
            read_cases_from_text(text).unwrap(),
            [build_case("1", "a, b", Some("ç")), build_case("2", "@c", None)],
            "{text}"
        );
    }
}

#[test]
fn header_is_not_misdetected_as_a_title() {
    for text in [
        "question\n\"a, b\"\nc\n",
        "sep=,\nquestion\n\"a, b\"\nc\n",
        "My cases\n\nquestion\r\"a, b\"\rc\r",
        ",question\n0,\"a, b\"\n1,c\n",
        "Cases\n;question\n0;a, b\n1;c\n",
        "id,question\n1,\"a, b\"\n\u{feff}id,question\n2,c\n",
    ] {
        assert_eq!(
            read_cases_from_text(text).unwrap(),
            [build_case("1", "a, b", None), build_case("2", "c", None)],
            "{text}"
        );
    }
}

#[test]
fn value_that_looks_like_a_column_name_is_not_the_header() {
    let cases = read_cases_from_text("language,question\nid,Apa kabar\nen,How are you\n").unwrap();
    assert_eq!(cases.iter().map(|case| &*case.params["language"]).collect::<Vec<_>>(), ["id", "en"]);
}

#[test]
fn file_fields_are_inlined() {
    let cases = read_cases_from_text(r#"{"question_file": "a.txt", "Expected_File": "./a.txt"}"#).unwrap();
    assert_eq!(cases, [build_case("1", "from a file", Some("from a file"))]);
}

#[test]
fn errors_report_their_line_number() {
    for (text, expected) in [
        (r#"{"x_file": "../outside.txt"}"#, "all:1: `x_file`: `../outside.txt` is outside"),
        (r#"{"x": "a", "x_file": "a.txt"}"#, "`x` is given twice"),
        ("id,q\na,1\n\na,2\n", "all:4: the id `a` is also on line 2"),
        ("[\n{\"id\": 1},\n\n7]", "all:4: a case must be an object"),
        ("{\"id\": 1}\n{\"id\": \n", "all:2: not valid JSON"),
        ("id,q\n1,a, b\n2,c, d\n", "all:2: this row has 3 cells"),
        ("id,q\n1,\"a\n2,b\n", "all:2: a quote opens"),
        ("id,q,Q\n1,a,b\n", "two columns"),
        ("```csv\nid,q\n1,a\n```", "Markdown fence"),
        ("// mine\n[\n{\"id\": 1},\n{\"id\": 2}]", "all:1: not valid JSON"),
        ("question,topic\na,b,c\nd,e,f\ng,h,i\n", "all:2: this row has 3 cells"),
        ("Customer question\nHi, you\nWell, no\n", "all:2: this row has 2 cells"),
        ("Where is it?\nHow much?\n", "all:1: `Where is it?` is not the name of a column"),
        (&format!("{}\n1", (0..1001).map(|n| format!("c{n},")).collect::<String>()), "limit of 1000 columns"),
        (&format!("{{\"q\": [{}0]}}", "0,".repeat(5_000_000)), "limit of 5000000 values"),
        (&format!("id,q\n{}", ",".repeat(17 << 20)), "all:2: larger than the limit of 16 MiB"),
        ("id,q\n", "has no cases"),
        (&format!("{{\"q\": {}{}}}", "[".repeat(9999), "]".repeat(9999)), "recursion limit"),
    ] {
        assert_error_contains(read_cases_from_text(text).unwrap_err(), expected);
    }
}
