//! Runs the syntax tree of a Starlark file. What is not supported is an error, so no rule is lost in silence.
//!
//! The `starlark` crate would bring 90 more crates into the binary, run code at each start, and change how
//! `serde_json` reads every number. So only the grammar is a library's.

mod builtins;
mod expressions;
mod value;

use std::collections::HashMap;
use std::rc::Rc;

use tree_sitter::{Node, Parser};

pub use self::value::{Arguments, Value};

/// A project that nobody trusts may bring a file. This is about a million values, or as many bytes of text.
const FUEL: usize = 16 << 20;
/// Of syntax and of calls together.
const MAX_DEPTH: usize = 100;

/// Why a file did not run to its end.
#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub why: String,
}

/// Gets each call of a function that neither the file nor the language defines, with its line.
type Declare<'a> = &'a mut dyn FnMut(&str, Arguments, usize) -> Result<(), String>;
type Variables<'a> = HashMap<&'a str, Value>;

struct Interpreter<'a> {
    source: &'a str,
    declare: Declare<'a>,
    globals: Variables<'a>,
    /// Those of the function that is running.
    locals: Option<Variables<'a>>,
    functions: HashMap<&'a str, Rc<Function<'a>>>,
    fuel: usize,
    depth: usize,
    /// Where the work is, for an error.
    line: usize,
}

struct Function<'a> {
    /// Each with its default.
    parameters: Vec<(&'a str, Option<Value>)>,
    /// The name in `*rest`.
    rest: Option<&'a str>,
    body: Node<'a>,
}

/// How a statement ended.
enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
}

pub fn run(source: &str, declare: Declare) -> Result<(), Error> {
    let mut parser = Parser::new();
    let tree = parser
        .set_language(&tree_sitter_starlark::LANGUAGE.into())
        .ok()
        .and_then(|()| parser.parse(source, None));
    let tree = tree.ok_or_else(|| Error { line: 1, why: "it cannot be parsed".to_owned() })?;
    let mut node = tree.root_node();
    if node.has_error() {
        while let Some(faulty) = first_faulty_child(node) {
            node = faulty;
        }
        return Err(Error { line: line_of(node), why: "this is not valid Starlark".to_owned() });
    }
    let mut interpreter = Interpreter {
        source,
        declare,
        globals: Variables::new(),
        locals: None,
        functions: HashMap::new(),
        fuel: FUEL,
        depth: 0,
        line: 1,
    };
    let why = match interpreter.execute(node) {
        Ok(Flow::Next) => return Ok(()),
        Ok(_) => "this statement is outside its loop or function".to_owned(),
        Err(why) => why,
    };
    Err(Error { line: interpreter.line, why })
}

fn first_faulty_child(node: Node) -> Option<Node> {
    node.children(&mut node.walk()).find(Node::has_error)
}

fn line_of(node: Node) -> usize {
    node.start_position().row + 1
}

/// Without punctuation and comments.
fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).filter(|child| !child.is_extra()).collect()
}

fn field<'a>(node: Node<'a>, name: &str) -> Result<Node<'a>, String> {
    node.child_by_field_name(name).ok_or_else(|| unsupported(node))
}

fn unsupported(node: Node) -> String {
    format!("this {} is not supported in a file of rules", node.kind().replace('_', " "))
}

impl<'a> Interpreter<'a> {
    fn text(&self, node: Node) -> &'a str {
        &self.source[node.byte_range()]
    }

    fn scope(&mut self) -> &mut Variables<'a> {
        self.locals.as_mut().unwrap_or(&mut self.globals)
    }

    fn variable(&mut self, name: &str) -> Result<&mut Value, String> {
        let local = self.locals.as_mut().and_then(|locals| locals.get_mut(name));
        local.or(self.globals.get_mut(name)).ok_or_else(|| format!("there is no variable `{name}`"))
    }

    /// Does the work of a node, within the limits.
    fn enter<T>(
        &mut self,
        node: Node,
        work: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        self.line = line_of(node);
        value::spend(&mut self.fuel, value::COST)?;
        if self.depth >= MAX_DEPTH {
            return Err(format!("this is nested more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn execute(&mut self, node: Node<'a>) -> Result<Flow, String> {
        self.enter(node, |this| this.statement(node))
    }

    fn statement(&mut self, node: Node<'a>) -> Result<Flow, String> {
        match node.kind() {
            "module" | "block" | "expression_statement" | "else_clause" => {
                for statement in children(node) {
                    match self.execute(statement)? {
                        Flow::Next => {}
                        flow => return Ok(flow),
                    }
                }
            }
            "assignment" => {
                let value = self.evaluate(field(node, "right")?)?;
                self.assign(field(node, "left")?, value)?;
            }
            "augmented_assignment" if field(node, "operator")?.kind() == "+=" => {
                let (left, right) = (field(node, "left")?, self.evaluate(field(node, "right")?)?);
                if matches!(self.variable(self.text(left))?, Value::List(_)) {
                    self.grow(left, right.elements()?)?;
                } else {
                    let sum = builtins::add(self.evaluate(left)?, right)?;
                    self.assign(left, sum)?;
                }
            }
            "if_statement" => return Ok(self.choose(node)?.unwrap_or(Flow::Next)),
            "for_statement" if node.child_by_field_name("alternative").is_none() => {
                // Held to the end, so that the loop cannot change it.
                let sequence = self.evaluate(field(node, "right")?)?;
                for element in sequence.elements()? {
                    self.assign(field(node, "left")?, element)?;
                    match self.execute(field(node, "body")?)? {
                        Flow::Next | Flow::Continue => {}
                        Flow::Break => break,
                        flow => return Ok(flow),
                    }
                }
            }
            "function_definition" if self.locals.is_none() => self.define(node)?,
            "return_statement" => {
                let value = children(node).first().map(|value| self.evaluate(*value)).transpose()?;
                return Ok(Flow::Return(value.unwrap_or(Value::None)));
            }
            "break_statement" => return Ok(Flow::Break),
            "continue_statement" => return Ok(Flow::Continue),
            "pass_statement" => {}
            _ => drop(self.evaluate(node)?),
        }
        Ok(Flow::Next)
    }

    /// Runs the branch of an `if` or an `elif` that applies, if one does.
    fn choose(&mut self, node: Node<'a>) -> Result<Option<Flow>, String> {
        if self.evaluate(field(node, "condition")?)?.is_true() {
            return self.execute(field(node, "consequence")?).map(Some);
        }
        for branch in node.children_by_field_name("alternative", &mut node.walk()) {
            let flow = if branch.kind() == "else_clause" {
                Some(self.execute(branch)?)
            } else {
                self.choose(branch)?
            };
            if flow.is_some() {
                return Ok(flow);
            }
        }
        Ok(None)
    }

    fn assign(&mut self, target: Node<'a>, value: Value) -> Result<(), String> {
        match target.kind() {
            "identifier" => {
                let name = self.text(target);
                self.scope().insert(name, value);
                Ok(())
            }
            "pattern_list" | "tuple_pattern" | "list_pattern" => {
                let (targets, values) = (children(target), value.elements()?);
                if targets.len() != values.len() {
                    return Err(format!(
                        "{} values cannot be given to {} names",
                        values.len(),
                        targets.len()
                    ));
                }
                targets.into_iter().zip(values).try_for_each(|(target, value)| self.assign(target, value))
            }
            _ => Err(unsupported(target)),
        }
    }

    /// Adds to the list in a variable. Values are not shared here as they are in Starlark, so one that is shared is refused.
    fn grow(&mut self, target: Node, more: Vec<Value>) -> Result<(), String> {
        let name = self.text(target);
        let Value::List(list) = self.variable(name)? else { return Err(format!("`{name}` is not a list")) };
        let list = Rc::get_mut(list)
            .ok_or("changing a list that is in use elsewhere is not supported; build a new one with +")?;
        list.extend(more);
        Ok(())
    }

    fn define(&mut self, node: Node<'a>) -> Result<(), String> {
        let mut function = Function { parameters: Vec::new(), rest: None, body: field(node, "body")? };
        for parameter in children(field(node, "parameters")?) {
            let first = children(parameter).first().copied().unwrap_or(parameter);
            let default =
                parameter.child_by_field_name("value").map(|value| self.evaluate(value)).transpose()?;
            match (parameter.kind(), first.kind()) {
                ("list_splat_pattern", _) => function.rest = Some(self.text(first)),
                ("dictionary_splat_pattern", _) => return Err(unsupported(parameter)),
                (_, "identifier") if function.rest.is_none() => {
                    function.parameters.push((self.text(first), default))
                }
                _ => return Err(unsupported(parameter)),
            }
        }
        self.functions.insert(self.text(field(node, "name")?), Rc::new(function));
        Ok(())
    }

    fn call_own(&mut self, function: &Function<'a>, mut arguments: Arguments) -> Result<Value, String> {
        let mut locals = Variables::new();
        if let Some(name) = function.rest {
            let named = function.parameters.len().min(arguments.positional.len());
            locals.insert(name, Value::Tuple(arguments.positional.split_off(named).into()));
        }
        let names: Vec<_> = function.parameters.iter().map(|(name, _)| *name).collect();
        for ((name, default), given) in function.parameters.iter().zip(arguments.arrange(&names)?) {
            locals.insert(name, given.or(default.clone()).ok_or_else(|| format!("`{name}` is missing"))?);
        }
        let callers = self.locals.replace(locals);
        let flow = self.execute(function.body);
        self.locals = callers;
        match flow? {
            Flow::Return(value) => Ok(value),
            Flow::Next => Ok(Value::None),
            Flow::Break | Flow::Continue => Err("this statement is outside a loop".to_owned()),
        }
    }
}
