//! The operators, functions and methods that are of use for building lists of words.

use super::value::{COST, spend};
use super::{Arguments, Value};

pub fn add(left: Value, right: Value) -> Result<Value, String> {
    Ok(match (&left, &right) {
        (Value::Text(start), _) => [&start[..], right.text()?].concat().as_str().into(),
        (Value::Integer(number), _) => {
            Value::Integer(number.checked_add(right.integer()?).ok_or("the sum is too large")?)
        }
        (Value::Tuple(start), _) => Value::Tuple([&start[..], right.items()?].concat().into()),
        _ => Value::list([left.items()?, right.items()?].concat()),
    })
}

pub fn operate(operator: &str, left: Value, right: Value) -> Result<Value, String> {
    let is_true = match operator {
        "+" => return add(left, right),
        "-" => return add(left, Value::Integer(right.integer()?.saturating_neg())),
        "%" => return substitute(left.text()?, &right),
        "==" => left == right,
        "!=" => left != right,
        "<" => left.integer()? < right.integer()?,
        "<=" => left.integer()? <= right.integer()?,
        ">" => left.integer()? > right.integer()?,
        ">=" => left.integer()? >= right.integer()?,
        "in" => contains(&right, &left)?,
        "not in" => !contains(&right, &left)?,
        _ => return Err(format!("`{operator}` is not supported in a file of rules")),
    };
    Ok(Value::Bool(is_true))
}

fn contains(whole: &Value, part: &Value) -> Result<bool, String> {
    Ok(match whole {
        Value::Text(text) => text.contains(part.text()?),
        _ => whole.elements()?.contains(part),
    })
}

pub fn index(value: &Value, index: &Value) -> Result<Value, String> {
    let found = match value {
        Value::Dictionary(entries) => entries.iter().find(|(key, _)| key == index).map(|(_, value)| value),
        _ => {
            let (items, place) = (value.items()?, index.integer()?);
            let place = if place < 0 { place + items.len() as i64 } else { place };
            usize::try_from(place).ok().and_then(|place| items.get(place))
        }
    };
    found.cloned().ok_or_else(|| "there is no such element".to_owned())
}

/// `None` unless the language has such a function.
pub fn function(name: &str, arguments: &[Value], fuel: &mut usize) -> Result<Option<Value>, String> {
    let mut range = |start: i64, end: i64| {
        let length = usize::try_from(end.saturating_sub(start)).unwrap_or(0);
        spend(fuel, length.saturating_mul(COST)).map(|()| Value::list((start..end).map(Value::Integer)))
    };
    Ok(Some(match (name, arguments) {
        ("enumerate", [items]) => Value::list(
            (0..).zip(items.elements()?).map(|(place, item)| Value::pair(Value::Integer(place), item)),
        ),
        ("fail", [why]) => return Err(why.show()?),
        ("len", [Value::Text(text)]) => Value::Integer(text.chars().count() as i64),
        ("len", [items]) => Value::Integer(items.elements()?.len() as i64),
        ("list", [items]) => Value::list(items.elements()?),
        ("range", [end]) => range(0, end.integer()?)?,
        ("range", [start, end]) => range(start.integer()?, end.integer()?)?,
        ("sorted", [items]) => {
            let mut items = items.elements()?;
            items.sort();
            Value::list(items)
        }
        ("str", [value]) => value.show()?.as_str().into(),
        ("zip", [first, second]) => {
            Value::list(first.elements()?.into_iter().zip(second.elements()?).map(|(a, b)| Value::pair(a, b)))
        }
        _ => return Ok(None),
    }))
}

pub fn method(object: &Value, name: &str, arguments: Arguments, fuel: &mut usize) -> Result<Value, String> {
    let unsupported = || Err(format!("this use of `.{name}` is not supported in a file of rules"));
    let given = &arguments.positional[..];
    if let Value::Dictionary(entries) = object {
        return Ok(match (name, given) {
            ("get", [key]) => index(object, key).unwrap_or(Value::None),
            ("get", [key, default]) => index(object, key).unwrap_or_else(|_| default.clone()),
            ("items", []) => {
                Value::list(entries.iter().map(|(key, value)| Value::pair(key.clone(), value.clone())))
            }
            ("keys", []) => Value::list(object.elements()?),
            ("values", []) => Value::list(entries.iter().map(|(_, value)| value.clone())),
            _ => return unsupported(),
        });
    }
    let Value::Text(text) = object else { return unsupported() };
    Ok(match (name, given) {
        ("format", _) => format(text, &arguments, fuel)?.as_str().into(),
        _ if !arguments.named.is_empty() => return unsupported(),
        ("endswith", [end]) => Value::Bool(text.ends_with(end.text()?)),
        ("startswith", [start]) => Value::Bool(text.starts_with(start.text()?)),
        ("join", [words]) => {
            spend(fuel, text.len().saturating_mul(words.items()?.len()))?;
            words.strings()?.join(&text[..]).as_str().into()
        }
        ("lower", []) => text.to_lowercase().as_str().into(),
        ("upper", []) => text.to_uppercase().as_str().into(),
        ("strip", []) => text.trim().into(),
        ("replace", [old, new]) => {
            spend(fuel, text.matches(old.text()?).count().saturating_mul(new.text()?.len()))?;
            text.replace(old.text()?, new.text()?).as_str().into()
        }
        ("split", _) => {
            spend(fuel, text.len() * COST)?;
            match given {
                [] => Value::list(text.split_whitespace().map(Value::from)),
                [separator] if separator.is_true() => {
                    Value::list(text.split(separator.text()?).map(Value::from))
                }
                _ => return unsupported(),
            }
        }
        _ => return unsupported(),
    })
}

/// `"{} {0} {name}".format(…)`.
fn format(mut rest: &str, arguments: &Arguments, fuel: &mut usize) -> Result<String, String> {
    let mut text = String::new();
    let mut in_order = arguments.positional.iter();
    while let Some((before, after)) = rest.split_once('{') {
        text += &before.replace("}}", "}");
        if let Some(after) = after.strip_prefix('{') {
            text.push('{');
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or("a `{` is not closed")?;
        let value = match name.parse::<usize>() {
            _ if name.is_empty() => in_order.next(),
            Ok(place) => arguments.positional.get(place),
            Err(_) => {
                spend(fuel, arguments.named.len())?;
                arguments.named.iter().find(|(known, _)| known == name).map(|(_, value)| value)
            }
        };
        let shown = value.ok_or_else(|| format!("nothing is given for {{{name}}}"))?.show()?;
        spend(fuel, shown.len())?;
        text += &shown;
        rest = after;
    }
    Ok(text + &rest.replace("}}", "}"))
}

/// `"%s" % …`.
fn substitute(mut rest: &str, values: &Value) -> Result<Value, String> {
    let mut values =
        if let Value::Tuple(values) = values { values.iter() } else { std::slice::from_ref(values).iter() };
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once('%') {
        text += before;
        match after.as_bytes().first() {
            Some(b'%') => text.push('%'),
            Some(b'd' | b's') => text += &values.next().ok_or("too few values are given for `%`")?.show()?,
            _ => return Err("only %s and %d are supported in a file of rules".to_owned()),
        }
        rest = &after[1..];
    }
    Ok((text + rest).as_str().into())
}
