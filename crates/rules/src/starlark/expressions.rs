//! From an expression to its value.

use tree_sitter::Node;

use super::{Arguments, Interpreter, Value, builtins, children, field, line_of, unsupported};

impl<'a> Interpreter<'a> {
    pub(super) fn evaluate(&mut self, node: Node<'a>) -> Result<Value, String> {
        let value = self.enter(node, |this| this.expression(node))?;
        value.weigh(&mut self.fuel, 0)?;
        Ok(value)
    }

    fn expression(&mut self, node: Node<'a>) -> Result<Value, String> {
        let parts = children(node);
        let operator = node.child_by_field_name("operator").or(node.child_by_field_name("operators"));
        Ok(match (node.kind(), operator.map_or("", |operator| operator.kind()), &parts[..]) {
            ("none", ..) => Value::None,
            ("true", ..) => Value::Bool(true),
            ("false", ..) => Value::Bool(false),
            ("integer", ..) => Value::Integer(self.text(node).parse().map_err(|_| unsupported(node))?),
            ("string", ..) => self.string(&parts)?,
            ("identifier", ..) => self.variable(self.text(node))?.clone(),
            ("parenthesized_expression", _, [inner]) => self.evaluate(*inner)?,
            ("list", ..) => Value::list(self.evaluate_all(&parts)?),
            ("tuple" | "expression_list", ..) => Value::Tuple(self.evaluate_all(&parts)?.into()),
            ("dictionary", ..) => self.dictionary(&parts)?,
            ("list_comprehension", _, [body, clauses @ ..]) => {
                let mut items = Vec::new();
                self.comprehend(*body, clauses, &mut items)?;
                Value::list(items)
            }
            ("call", ..) => self.call(node)?,
            ("subscript", _, [value, index]) if index.kind() == "slice" => self.slice(*value, *index)?,
            ("subscript", _, [value, index]) => {
                builtins::index(&self.evaluate(*value)?, &self.evaluate(*index)?)?
            }
            ("not_operator", _, [value]) => Value::Bool(!self.evaluate(*value)?.is_true()),
            ("unary_operator", "-", [value]) => {
                Value::Integer(self.evaluate(*value)?.integer()?.saturating_neg())
            }
            ("boolean_operator", operator, [left, right]) => {
                let left = self.evaluate(*left)?;
                if left.is_true() == (operator == "or") { left } else { self.evaluate(*right)? }
            }
            ("conditional_expression", _, [then, condition, otherwise]) => {
                let is_true = self.evaluate(*condition)?.is_true();
                self.evaluate(if is_true { *then } else { *otherwise })?
            }
            ("binary_operator" | "comparison_operator", operator, [left, right]) => {
                builtins::operate(operator, self.evaluate(*left)?, self.evaluate(*right)?)?
            }
            _ => return Err(unsupported(node)),
        })
    }

    fn evaluate_all(&mut self, nodes: &[Node<'a>]) -> Result<Vec<Value>, String> {
        nodes.iter().map(|node| self.evaluate(*node)).collect()
    }

    fn string(&mut self, parts: &[Node<'a>]) -> Result<Value, String> {
        let opening = parts.first().map_or("", |start| self.text(*start));
        let mut text = String::new();
        for part in parts {
            match (part.kind(), &children(*part)[..]) {
                ("string_start" | "string_end", _) => {}
                ("string_content", _) => {
                    let mut content = self.text(*part).to_owned();
                    if opening.contains('f') {
                        content = content.replace("{{", "{").replace("}}", "}");
                    }
                    text += &if opening.contains('r') { content } else { unescape(&content)? };
                }
                ("interpolation", [value]) => text += &self.evaluate(*value)?.show()?,
                _ => return Err(unsupported(*part)),
            }
        }
        Ok(text.as_str().into())
    }

    fn dictionary(&mut self, pairs: &[Node<'a>]) -> Result<Value, String> {
        let mut entries = Vec::new();
        let mut keys = std::collections::BTreeSet::new();
        for pair in pairs {
            let key = self.evaluate(field(*pair, "key")?)?;
            if !keys.insert(key.clone()) {
                return Err("a dictionary has this key twice".to_owned());
            }
            entries.push((key, self.evaluate(field(*pair, "value")?)?));
        }
        Ok(Value::Dictionary(entries.into()))
    }

    fn comprehend(
        &mut self,
        body: Node<'a>,
        clauses: &[Node<'a>],
        items: &mut Vec<Value>,
    ) -> Result<(), String> {
        let Some((clause, rest)) = clauses.split_first() else {
            items.push(self.evaluate(body)?);
            return Ok(());
        };
        self.enter(*clause, |this| match (clause.kind(), &children(*clause)[..]) {
            ("if_clause", [condition]) if this.evaluate(*condition)?.is_true() => {
                this.comprehend(body, rest, items)
            }
            ("if_clause", [_]) => Ok(()),
            ("for_in_clause", [target, sequence]) => {
                let elements = this.evaluate(*sequence)?.elements()?;
                // The clause's variables are its own.
                let names = this.text(*target).split(|c: char| !c.is_alphanumeric() && c != '_');
                let outer: Vec<_> = names.map(|name| (name, this.scope().get(name).cloned())).collect();
                for element in elements {
                    this.assign(*target, element)?;
                    this.enter(*clause, |this| this.comprehend(body, rest, items))?;
                }
                for (name, value) in outer {
                    match value {
                        Some(value) => this.scope().insert(name, value),
                        None => this.scope().remove(name),
                    };
                }
                Ok(())
            }
            _ => Err(unsupported(*clause)),
        })
    }

    fn slice(&mut self, value: Node<'a>, slice: Node<'a>) -> Result<Value, String> {
        let value = self.evaluate(value)?;
        let items = value.items()?;
        let (mut bounds, mut colons) = ([0, items.len()], 0);
        for part in slice.children(&mut slice.walk()).filter(|part| !part.is_extra()) {
            if part.kind() == ":" {
                colons += 1;
                continue;
            }
            let place = self.evaluate(part)?.integer()?;
            let place = if place < 0 { place + items.len() as i64 } else { place };
            *bounds.get_mut(colons).ok_or_else(|| unsupported(slice))? =
                place.clamp(0, items.len() as i64) as usize;
        }
        let items = items.get(bounds[0]..bounds[1]).unwrap_or_default().to_vec();
        Ok(if let Value::Tuple(_) = value { Value::Tuple(items.into()) } else { Value::list(items) })
    }

    fn call(&mut self, node: Node<'a>) -> Result<Value, String> {
        let function = field(node, "function")?;
        let arguments = self.arguments(field(node, "arguments")?)?;
        self.line = line_of(node);
        if function.kind() == "attribute" {
            let (object, name) = (field(function, "object")?, self.text(field(function, "attribute")?));
            if name == "append" || name == "extend" {
                let [value] = arguments.bind(["value"], 1)?;
                self.grow(object, if name == "append" { vec![value] } else { value.elements()? })?;
                return Ok(Value::None);
            }
            return builtins::method(&self.evaluate(object)?, name, arguments, &mut self.fuel);
        }
        let name = self.text(function);
        if let Some(own) = self.functions.get(name).cloned() {
            return self.call_own(&own, arguments);
        }
        if arguments.named.is_empty()
            && let Some(value) = builtins::function(name, &arguments.positional, &mut self.fuel)?
        {
            return Ok(value);
        }
        (self.declare)(name, arguments, line_of(node))?;
        Ok(Value::None)
    }

    fn arguments(&mut self, list: Node<'a>) -> Result<Arguments, String> {
        let mut arguments = Arguments::default();
        for argument in children(list) {
            match (argument.kind(), &children(argument)[..]) {
                ("keyword_argument", [name, value]) => {
                    arguments.named.push((self.text(*name).to_owned(), self.evaluate(*value)?))
                }
                ("list_splat", [values]) => arguments.positional.extend(self.evaluate(*values)?.elements()?),
                ("dictionary_splat", [values]) => match self.evaluate(*values)? {
                    Value::Dictionary(entries) => {
                        for (name, value) in entries.iter() {
                            arguments.named.push((name.text()?.to_owned(), value.clone()));
                        }
                    }
                    other => return Err(other.is_not("a dictionary")),
                },
                _ => arguments.positional.push(self.evaluate(argument)?),
            }
        }
        Ok(arguments)
    }
}

/// A backslash before any other character stands for itself.
fn unescape(mut rest: &str) -> Result<String, String> {
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        text += before;
        let mut characters = after.chars();
        let letter = characters.next().unwrap_or('\\');
        rest = characters.as_str();
        let (digits, radix) = match letter {
            'x' => (2, 16),
            'u' => (4, 16),
            'U' => (8, 16),
            '0'..='7' => {
                rest = after;
                (after.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count(), 8)
            }
            _ => {
                match "abfnrtv\\'\"".find(letter) {
                    Some(place) => text.push(b"\x07\x08\x0c\n\r\t\x0b\\'\""[place].into()),
                    None if letter == '\n' => {}
                    None => text.extend(['\\', letter]),
                }
                continue;
            }
        };
        let code = rest.get(..digits).and_then(|digits| u32::from_str_radix(digits, radix).ok());
        text.push(code.and_then(char::from_u32).ok_or("a string has an escape that is not valid")?);
        rest = &rest[digits..];
    }
    Ok(text + rest)
}
