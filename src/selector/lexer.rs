//! Cuts a selector into tokens. Literals and identifiers follow Java, as JMS prescribes.

use super::error::SyntaxError;

const KEYWORDS: [&str; 11] =
    ["NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"];
const SYMBOLS: [&str; 13] = ["<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "(", ")", ","];

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword, in upper case, or a symbol.
    Fixed(&'static str),
    Identifier(&'a str),
    Text(String),
    /// Wider than `i64`, because `-9223372036854775808` is read as a sign and a positive number.
    Int(i128),
    Float(f64),
    End,
}

#[derive(Debug, thiserror::Error)]
enum LexError {
    #[error("write <> for \"not equal\" and NOT for negation")]
    ExclamationMark,
    #[error("strings take plain single quotes, as in 'text'")]
    WrongQuotes,
    #[error("write AND or OR")]
    LogicalSymbol,
    #[error("{0:?} has no meaning here")]
    UnknownCharacter(char),
    #[error("this string has no closing quote")]
    UnclosedString,
    #[error("{0} is not a valid number")]
    BadNumber(String),
}

/// Each token with its byte offset. The last is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>, SyntaxError> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let offset = text.len() - rest.len();
        let (token, length) =
            token(rest).map_err(|error| SyntaxError(offset, error.to_string()))?;
        tokens.push((offset, token));
        rest = rest[length..].trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn is_word_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// Reads the token at the start of `text`, and returns it with its length in bytes.
fn token(text: &str) -> Result<(Token<'_>, usize), LexError> {
    let is_digit = |c: char| c.is_ascii_digit();
    if text.strip_prefix('.').unwrap_or(text).starts_with(is_digit) {
        return number(text);
    }
    if text.starts_with('\'') {
        return string(text);
    }
    if text.starts_with(is_word_part) {
        let word = &text[..text.find(|c| !is_word_part(c)).unwrap_or(text.len())];
        let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
        return Ok((keyword.map_or(Token::Identifier(word), Token::Fixed), word.len()));
    }
    if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
        return Ok((Token::Fixed(symbol), symbol.len()));
    }
    Err(match text.chars().next().unwrap_or_default() {
        '!' => LexError::ExclamationMark,
        '"' | '‘' | '’' | '“' | '”' => LexError::WrongQuotes,
        '&' | '|' => LexError::LogicalSymbol,
        other => LexError::UnknownCharacter(other),
    })
}

fn string(text: &str) -> Result<(Token<'_>, usize), LexError> {
    let mut end = 1;
    loop {
        end += text[end..].find('\'').ok_or(LexError::UnclosedString)? + 1;
        if !text[end..].starts_with('\'') {
            return Ok((Token::Text(text[1..end - 1].replace("''", "'")), end));
        }
        end += 1;
    }
}

fn number(text: &str) -> Result<(Token<'_>, usize), LexError> {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let mut previous = ' ';
    let ends = |c: char| {
        let signs_exponent = matches!(c, '+' | '-') && matches!(previous, 'e' | 'E') && !is_hex;
        previous = c;
        !(is_word_part(c) || c == '.' || signs_exponent)
    };
    let literal = &text[..text.find(ends).unwrap_or(text.len())];
    let digits = literal.strip_suffix(['l', 'L']).unwrap_or(literal);
    // Java reads hexadecimal and octal literals as bit patterns.
    let bits = |digits, radix| u64::from_str_radix(digits, radix).map(|bits| (bits as i64).into());
    let token = if is_hex {
        bits(&digits[2..], 16).ok().map(Token::Int)
    } else if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let value = literal.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(literal).parse::<f64>();
        value.ok().filter(|value| value.is_finite()).map(Token::Float)
    } else if digits.starts_with('0') {
        bits(digits, 8).ok().map(Token::Int)
    } else {
        digits.parse().ok().map(Token::Int)
    };
    Ok((token.ok_or_else(|| LexError::BadNumber(literal.into()))?, literal.len()))
}
