//! How text looks: its effects and colours, from us or from a command's own output.

/// Graphic renditions of the terminal.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Style {
    /// Bit N stands for SGR code N.
    effects: u16,
    foreground: Option<Colour>,
    background: Option<Colour>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Colour {
    /// The first sixteen are the user's own theme.
    Indexed(u8),
    Rgb(u8, u8, u8),
}

pub const PLAIN: Style = Style { effects: 0, foreground: None, background: None };
pub const BOLD: Style = effect(1);
pub const DIM: Style = effect(2);
pub const ITALIC: Style = effect(3);
pub const UNDERLINED: Style = effect(4);
pub const STRUCK: Style = effect(9);
pub const RED: Style = colour(1);
pub const GREEN: Style = colour(2);
pub const YELLOW: Style = colour(3);
pub const MAGENTA: Style = colour(5);
pub const CYAN: Style = colour(6);

const fn effect(code: u8) -> Style {
    Style { effects: 1 << code, ..PLAIN }
}

const fn colour(index: u8) -> Style {
    Style { foreground: Some(Colour::Indexed(index)), ..PLAIN }
}

impl std::ops::BitOr for Style {
    type Output = Self;

    /// The effects of both, and the colours of the second where it has any.
    fn bitor(self, other: Self) -> Self {
        Self {
            effects: self.effects | other.effects,
            foreground: other.foreground.or(self.foreground),
            background: other.background.or(self.background),
        }
    }
}

impl Style {
    /// Follows the parameters of an SGR sequence. Blinking and concealing are left out.
    pub fn select(&mut self, parameters: &str) {
        let mut groups = parameters.split(';');
        while let Some(group) = groups.next() {
            let (code, details) = group.split_once(':').unwrap_or((group, ""));
            match if code.is_empty() { 0 } else { code.parse().unwrap_or(u8::MAX) } {
                0 => *self = PLAIN,
                4 if details == "0" => self.effects &= !UNDERLINED.effects,
                code @ (1..=4 | 7 | 9) => self.effects |= 1 << code,
                22 => self.effects &= !(BOLD | DIM).effects,
                code @ (23 | 24 | 27 | 29) => self.effects &= !(1 << (code - 20)),
                code @ 30..=37 => self.foreground = Some(Colour::Indexed(code - 30)),
                code @ 40..=47 => self.background = Some(Colour::Indexed(code - 40)),
                code @ 90..=97 => self.foreground = Some(Colour::Indexed(code - 90 + 8)),
                code @ 100..=107 => self.background = Some(Colour::Indexed(code - 100 + 8)),
                39 => self.foreground = None,
                49 => self.background = None,
                code @ (38 | 48 | 58) => {
                    let colour = if details.is_empty() {
                        Colour::read(&mut groups)
                    } else {
                        Colour::read(&mut details.split(':').filter(|part| !part.is_empty()))
                    };
                    match code {
                        38 => self.foreground = colour,
                        48 => self.background = colour,
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    /// The parameters of the SGR sequence that selects this. They are empty for plain text.
    pub fn parameters(self, with_colour: bool) -> String {
        let mut codes: Vec<_> =
            (1..10).filter(|code| self.effects >> code & 1 == 1).map(|code| code.to_string()).collect();
        if with_colour {
            codes.extend(self.foreground.map(|colour| colour.parameters(30)));
            codes.extend(self.background.map(|colour| colour.parameters(40)));
        }
        codes.join(";")
    }
}

impl Colour {
    fn read<'a>(parts: &mut impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut number = || parts.next()?.parse::<u8>().ok();
        match number()? {
            5 => Some(Self::Indexed(number()?)),
            2 => Some(Self::Rgb(number()?, number()?, number()?)),
            _ => None,
        }
    }

    fn parameters(self, base: u8) -> String {
        match self {
            Self::Indexed(index @ ..8) => (base + index).to_string(),
            Self::Indexed(index @ ..16) => (base + 60 + index - 8).to_string(),
            Self::Indexed(index) => format!("{};5;{index}", base + 8),
            Self::Rgb(red, green, blue) => format!("{};2;{red};{green};{blue}", base + 8),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commands_renditions_come_back_without_those_that_hide_text() {
        let mut style = PLAIN;
        for (given, kept) in [
            ("01;32", "1;32"),
            ("5;8;22;101", "32;101"),
            ("38;5;200;48:2::1:2:3;4", "4;38;5;200;48;2;1;2;3"),
            ("38;2;999", "4;48;2;1;2;3"),
            ("", ""),
        ] {
            style.select(given);
            assert_eq!(style.parameters(true), kept, "{given}");
        }
    }
}
