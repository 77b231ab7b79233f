//! Builds the tree by the specification's grammar, within the limits.

use std::mem;

use super::function::Function;
use super::lexer::{Lexeme, MINUS, PLUS, Token};
use super::like::Pattern;
use super::tree::Node;
use super::value::Value;
use super::{MAX_DEPTH, MAX_NODES, MAX_SOURCE_BYTES};
use crate::SyntaxError;

#[derive(Clone, Copy)]
pub(super) enum UnknownCalls {
    Refuse,
    Defer,
}

type Parsed<T = Node> = Result<T, SyntaxError>;

pub(super) fn parse(source: &str, unknown_calls: UnknownCalls) -> Parsed {
    if source.len() > MAX_SOURCE_BYTES {
        let message = format!("the expression is over the limit of {MAX_SOURCE_BYTES} bytes");
        return Err(SyntaxError::at(source, MAX_SOURCE_BYTES, message));
    }
    let ahead = Lexeme::read(source, 0)?;
    let mut parser = Parser { source, ahead, unknown_calls, nesting: 0, nodes: 0 };
    let root = parser.expression()?;
    parser.expect(&Token::End, "an operator or the end")?;
    Ok(root)
}

struct Parser<'s> {
    source: &'s str,
    ahead: Lexeme<'s>,
    unknown_calls: UnknownCalls,
    nesting: usize,
    nodes: usize,
}

impl<'s> Parser<'s> {
    fn expression(&mut self) -> Parsed {
        let offset = self.ahead.offset;
        let mut links = Vec::new();
        let mut last = self.binary(0)?;
        while let Token::Logic(operator) = self.ahead.token {
            self.advance()?;
            links.push((last, operator));
            last = self.binary(0)?;
        }
        if links.is_empty() {
            return Ok(last);
        }
        links.shrink_to_fit();
        self.admit(offset, Node::Logic(links, Box::new(last)))
    }

    fn binary(&mut self, lowest_precedence: u8) -> Parsed {
        let mut left = self.postfix()?;
        while let Token::Binary(operator) = self.ahead.token
            && operator.precedence() >= lowest_precedence
        {
            let offset = self.advance()?.offset;
            let right = self.binary(operator.precedence() + 1)?;
            left = self.admit(offset, Node::Binary(operator, Box::new(left), Box::new(right)))?;
        }
        Ok(left)
    }

    /// An operand with any LIKE and IN after it.
    fn postfix(&mut self) -> Parsed {
        let mut node = self.operand()?;
        while matches!(self.ahead.token, Token::Not | Token::Like | Token::In) {
            let offset = self.ahead.offset;
            let negated = self.accept(&Token::Not)?;
            let test = if self.accept(&Token::Like)? {
                Node::Like(Box::new(node), Box::new(self.pattern()?))
            } else {
                self.expect(&Token::In, "LIKE or IN")?;
                self.expect(&Token::Open, "`(`")?;
                Node::In(Box::new(node), self.nested(offset, Self::list)?)
            };
            node = self.admit(offset, test)?;
            if negated {
                node = self.admit(offset, Node::Not(Box::new(node)))?;
            }
        }
        Ok(node)
    }

    fn operand(&mut self) -> Parsed {
        let first = self.advance()?;
        let offset = first.offset;
        let node = match first.token {
            Token::Open => {
                let inner = self.nested(offset, Self::expression)?;
                self.expect(&Token::Close, "an operator or `)`")?;
                return Ok(inner);
            }
            PLUS | MINUS if self.ahead.token == Token::Digits => {
                let digits = self.advance()?.spelling;
                self.integer(offset, &[first.spelling, digits].concat())?
            }
            MINUS => Node::Negate(Box::new(self.nested(offset, Self::operand)?)),
            Token::Not => Node::Not(Box::new(self.nested(offset, Self::operand)?)),
            Token::Digits => self.integer(offset, first.spelling)?,
            Token::Boolean(value) => Node::Literal(value.into()),
            Token::Text(text) => Node::Literal(Value::String(text.into())),
            Token::Exists => {
                let name = self.advance()?;
                Node::Exists(self.attribute(&name)?)
            }
            Token::Name if self.ahead.token == Token::Open => self.call(&first)?,
            Token::Name => Node::Attribute(self.attribute(&first)?),
            _ => return Err(self.unexpected(&first, "a value")),
        };
        self.admit(offset, node)
    }

    fn call(&mut self, name: &Lexeme<'_>) -> Parsed {
        self.advance()?;
        let empty = self.accept(&Token::Close)?;
        let arguments = if empty { Vec::new() } else { self.nested(name.offset, Self::list)? };
        match (Function::find(name.spelling, arguments.len()), self.unknown_calls) {
            (Ok(function), _) => Ok(Node::Call(function, arguments)),
            (Err(message), UnknownCalls::Defer) => Ok(Node::UnknownCall(message)),
            (Err(message), UnknownCalls::Refuse) => Err(self.fault(name.offset, message)),
        }
    }

    /// One or more expressions, and the parenthesis that closes them.
    fn list(&mut self) -> Parsed<Vec<Node>> {
        let mut items = vec![self.expression()?];
        while self.accept(&Token::Comma)? {
            items.push(self.expression()?);
        }
        self.expect(&Token::Close, "`,` or `)`")?;
        Ok(items)
    }

    fn pattern(&mut self) -> Parsed<Pattern> {
        let found = self.advance()?;
        let Token::Text(text) = &found.token else {
            return Err(self.unexpected(&found, "a pattern in quotes"));
        };
        Pattern::parse(text).map_err(|message| self.fault(found.offset, message))
    }

    fn attribute(&self, name: &Lexeme<'_>) -> Parsed<String> {
        if name.token != Token::Name || name.spelling.contains('_') {
            return Err(self.unexpected(name, "an attribute name of letters and digits"));
        }
        Ok(name.spelling.to_ascii_lowercase())
    }

    fn integer(&self, offset: usize, text: &str) -> Parsed {
        let value = text.parse().map_err(|_| self.fault(offset, "this number is over 32 bits"))?;
        Ok(Node::Literal(Value::Integer(value)))
    }

    /// Bounds the parser's own recursion.
    fn nested<T>(&mut self, offset: usize, rule: fn(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting == MAX_DEPTH {
            return Err(self.too_deep(offset));
        }
        self.nesting += 1;
        let parsed = rule(self);
        self.nesting -= 1;
        parsed
    }

    /// Bounds the tree, which a chain of operators deepens with no recursion here.
    fn admit(&mut self, offset: usize, node: Node) -> Parsed {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            let message =
                format!("the expression is over the limit of {MAX_NODES} values and operators");
            return Err(self.fault(offset, message));
        }
        if node.depth() > MAX_DEPTH { Err(self.too_deep(offset)) } else { Ok(node) }
    }

    fn advance(&mut self) -> Parsed<Lexeme<'s>> {
        let next = Lexeme::read(self.source, self.ahead.offset + self.ahead.spelling.len())?;
        Ok(mem::replace(&mut self.ahead, next))
    }

    fn accept(&mut self, token: &Token) -> Parsed<bool> {
        let found = self.ahead.token == *token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect(&mut self, token: &Token, wanted: &str) -> Parsed<()> {
        if self.accept(token)? { Ok(()) } else { Err(self.unexpected(&self.ahead, wanted)) }
    }

    fn unexpected(&self, found: &Lexeme<'_>, wanted: &str) -> SyntaxError {
        let described = match found.token {
            Token::End => "the end".to_owned(),
            Token::Text(_) => "a string".to_owned(),
            _ => format!("`{:.64}`", found.spelling),
        };
        self.fault(found.offset, format!("expected {wanted}, found {described}"))
    }

    fn too_deep(&self, offset: usize) -> SyntaxError {
        self.fault(offset, format!("the expression is over the limit of {MAX_DEPTH} levels"))
    }

    fn fault(&self, offset: usize, message: impl Into<String>) -> SyntaxError {
        SyntaxError::at(self.source, offset, message)
    }
}
