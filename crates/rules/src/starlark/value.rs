//! Starlark's values, and the arguments of a call.

use std::rc::Rc;

/// The fuel for one value or one step. A byte of text costs 1.
pub const COST: usize = 16;
const MAX_NESTING: usize = 16;

/// A value, which is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    None,
    Bool(bool),
    Integer(i64),
    Text(Rc<str>),
    List(Rc<Vec<Value>>),
    Tuple(Rc<Vec<Value>>),
    Dictionary(Rc<Vec<(Value, Value)>>),
}

pub fn spend(fuel: &mut usize, amount: usize) -> Result<(), String> {
    *fuel = fuel.checked_sub(amount).ok_or("the file does too much work")?;
    Ok(())
}

impl Value {
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(Rc::new(items.into_iter().collect()))
    }

    pub fn pair(first: Self, second: Self) -> Self {
        Self::Tuple(Rc::new(vec![first, second]))
    }

    /// Spends fuel for all that it holds, which bounds whatever is then done with it.
    pub fn weigh(&self, fuel: &mut usize, nesting: usize) -> Result<(), String> {
        if nesting > MAX_NESTING {
            return Err(format!("a value is nested more than {MAX_NESTING} deep"));
        }
        spend(fuel, COST)?;
        match self {
            Self::None | Self::Bool(_) | Self::Integer(_) => Ok(()),
            Self::Text(text) => spend(fuel, text.len()),
            Self::List(items) | Self::Tuple(items) => {
                items.iter().try_for_each(|item| item.weigh(fuel, nesting + 1))
            }
            Self::Dictionary(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .try_for_each(|item| item.weigh(fuel, nesting + 1)),
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::None => false,
            Self::Bool(value) => *value,
            Self::Integer(number) => *number != 0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) | Self::Tuple(items) => !items.is_empty(),
            Self::Dictionary(entries) => !entries.is_empty(),
        }
    }

    pub fn text(&self) -> Result<&str, String> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.is_not("a string")) }
    }

    pub fn integer(&self) -> Result<i64, String> {
        if let Self::Integer(number) = self { Ok(*number) } else { Err(self.is_not("a number")) }
    }

    pub fn items(&self) -> Result<&[Self], String> {
        if let Self::List(items) | Self::Tuple(items) = self { Ok(items) } else { Err(self.is_not("a list")) }
    }

    pub fn strings(&self) -> Result<Vec<String>, String> {
        self.items()?.iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    /// What a loop over it gets.
    pub fn elements(&self) -> Result<Vec<Self>, String> {
        match self {
            Self::Dictionary(entries) => Ok(entries.iter().map(|(key, _)| key.clone()).collect()),
            _ => self.items().map(<[_]>::to_vec),
        }
    }

    /// As `str` gives it.
    pub fn show(&self) -> Result<String, String> {
        match self {
            Self::Integer(number) => Ok(number.to_string()),
            _ => self.text().map(str::to_owned),
        }
    }

    pub fn is_not(&self, wanted: &str) -> String {
        let kind = match self {
            Self::None => "None",
            Self::Bool(_) => "True or False",
            Self::Integer(_) => "a number",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Tuple(_) => "a tuple",
            Self::Dictionary(_) => "a dictionary",
        };
        format!("{wanted} is needed here, and not {kind}")
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// What a call passes.
#[derive(Default)]
pub struct Arguments {
    pub positional: Vec<Value>,
    pub named: Vec<(String, Value)>,
}

impl Arguments {
    /// The value that was given for each of `names`.
    pub fn arrange(self, names: &[&str]) -> Result<Vec<Option<Value>>, String> {
        if self.positional.len() > names.len() {
            return Err(format!("this takes at most {} arguments", names.len()));
        }
        let mut values: Vec<_> = self.positional.into_iter().map(Some).collect();
        values.resize(names.len(), None);
        for (name, value) in self.named {
            let place = names.iter().position(|known| *known == name);
            let place =
                place.ok_or_else(|| format!("there is no argument `{name}`, only {}", names.join(", ")))?;
            if values[place].replace(value).is_some() {
                return Err(format!("`{name}` is given twice"));
            }
        }
        Ok(values)
    }

    /// The same, with [`Value::None`] for what is left out after the first `required`.
    pub fn bind<const N: usize>(self, names: [&str; N], required: usize) -> Result<[Value; N], String> {
        let mut values = self.arrange(&names)?;
        if let Some(missing) = values[..required].iter().position(Option::is_none) {
            return Err(format!("`{}` is missing", names[missing]));
        }
        Ok(std::array::from_fn(|place| values[place].take().unwrap_or(Value::None)))
    }
}
