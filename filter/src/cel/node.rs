//! The compiled form of an expression.

use cel::common::types::{CelString, Kind};
use cel::common::value::Val;

use super::library::Function;
use crate::pattern::Pattern;

#[derive(Debug)]
pub(super) enum Node {
    Constant(Box<dyn Val>),
    /// `ce` as a whole.
    Attributes,
    Attribute(Box<str>),
    HasAttribute(Box<str>),
    Data,
    /// The variable of the loop that is this many loops further out than the innermost.
    Local(usize),
    Field(Box<Node>, CelString<'static>),
    HasField(Box<Node>, CelString<'static>),
    And(Box<[Node]>),
    Or(Box<[Node]>),
    Not(Box<Node>),
    Negate(Box<Node>),
    Conditional(Box<[Node; 3]>),
    Binary(Operator, Box<[Node; 2]>),
    Matches(Box<Node>, Box<Pattern>),
    /// A method's receiver is its first argument.
    Call(&'static Function, Box<[Node]>),
    List(Box<[Node]>),
    Map(Box<[(Node, Node)]>),
    Loop(Box<Loop>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Index,
    StartsWith,
    EndsWith,
    Contains,
    Arithmetic(Arithmetic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Debug)]
pub(super) struct Loop {
    pub range: Node,
    pub body: Body,
}

#[derive(Debug)]
pub(super) enum Body {
    All(Node),
    Exists(Node),
    ExistsOne(Node),
    /// `map` and `filter`.
    Collect {
        condition: Option<Node>,
        item: Node,
    },
}

impl Node {
    pub(super) fn constant(&self) -> Option<&(dyn Val + 'static)> {
        match self {
            Self::Constant(value) => Some(value.as_ref()),
            _ => None,
        }
    }

    pub(super) fn text(&self) -> Option<&str> {
        self.constant()?.downcast_ref::<CelString>().map(CelString::inner)
    }

    pub(super) fn may_be_boolean(&self) -> bool {
        match self {
            Self::Constant(value) => value.get_type().kind() == Kind::Boolean,
            Self::Attributes | Self::Attribute(_) | Self::List(_) | Self::Map(_) => false,
            Self::Negate(_) | Self::Binary(Operator::Arithmetic(_), _) => false,
            Self::Binary(Operator::Index, operands) => !matches!(operands[0], Self::Attributes),
            Self::Field(parent, _) => !matches!(**parent, Self::Attribute(_)),
            Self::Conditional(parts) => parts[1..].iter().any(Self::may_be_boolean),
            Self::Call(function, _) => function.may_be_boolean(),
            Self::Loop(each) => !matches!(each.body, Body::Collect { .. }),
            _ => true,
        }
    }
}
