use opdock_schema::{AttrType, Value};

#[test]
fn values_are_read_as_a_shell_leaves_them() {
    let strings = |items: &[&str]| Value::Strings(items.iter().map(|&item| item.into()).collect());
    for (text, value) in [
        ("-9223372036854775808", Value::Int(i64::MIN)),
        (" 2 ", Value::Float(2.0)),
        ("-inf", Value::Float(f64::NEG_INFINITY)),
        ("-nan", Value::Float(f64::NAN)),
        ("0e999", Value::Float(0.0)),
        ("True", Value::Bool(true)),
        (" 'a', [b] ", Value::String(" 'a', [b] ".into())),
        ("", Value::Ints(vec![])),
        ("1,-2", Value::Ints(vec![1, -2])),
        ("[.5, 1e3,]", Value::Floats(vec![0.5, 1000.0])),
        ("[true,false]", Value::Bools(vec![true, false])),
        ("a b , c", strings(&["a b", "c"])),
        ("[a, 'b,c', \"\"]", strings(&["a", "b,c", ""])),
    ] {
        assert_eq!(Value::parse(value.ty(), text), Ok(value), "{text}");
    }
}

#[test]
fn bools_and_lists_are_taken_as_people_type_them() {
    let bools = Value::parse(AttrType::Bools, "(TRUE, no, 1, Off)").unwrap();
    assert_eq!(bools, Value::Bools(vec![true, false, true, false]));
}

#[test]
fn a_value_that_does_not_fit_is_refused_and_not_converted() {
    for (ty, text, message) in [
        (AttrType::Int, "1.0", "expected an int"),
        (AttrType::Int, "", "found the end"),
        (AttrType::Int, "9223372036854775808", "out of range"),
        (AttrType::Int, "1 2", "expected the end"),
        (AttrType::Float, "1e999", "out of range"),
        (AttrType::Float, "1e-999", "out of range"),
        (AttrType::Bool, "2", "`true` or `false`"),
        (AttrType::Ints, "[1", "expected `,` or `]`"),
        (AttrType::Strings, "a,,b", "expected a string"),
    ] {
        let error = Value::parse(ty, text).expect_err(text);
        assert!(error.to_string().contains(message), "{text}: {error}");
    }
}
