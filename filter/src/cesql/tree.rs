//! A parsed expression.

use super::function::Function;
use super::like::Pattern;
use super::value::Value;

#[derive(Debug)]
pub(super) enum Node {
    Literal(Value<'static>),
    Attribute(String),
    Exists(String),
    Not(Box<Node>),
    Negate(Box<Node>),
    Like(Box<Node>, Box<Pattern>),
    In(Box<Node>, Vec<Node>),
    Binary(Binary, Box<Node>, Box<Node>),
    /// `a AND b OR c`, which groups to the right. It is flat, so a long list needs no deep stack.
    Logic(Vec<(Node, Logic)>, Box<Node>),
    Call(Function, Vec<Node>),
    /// A call that fits no function, and why.
    UnknownCall(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Binary {
    Arithmetic(Arithmetic),
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Logic {
    And,
    Or,
    Xor,
}

impl Binary {
    /// A higher one binds tighter.
    pub(super) fn precedence(self) -> u8 {
        match self {
            Self::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => 1,
            Self::Arithmetic(_) => 2,
            _ => 0,
        }
    }
}

impl Node {
    /// The levels below this node. Each change of logical operator is one, as in the prefilter.
    pub(super) fn depth(&self) -> usize {
        let deepest = |nodes: &[Self]| nodes.iter().map(Self::depth).max().unwrap_or(0);
        match self {
            Self::Literal(_) | Self::Attribute(_) | Self::Exists(_) | Self::UnknownCall(_) => 0,
            Self::Not(operand) | Self::Negate(operand) | Self::Like(operand, _) => {
                1 + operand.depth()
            }
            Self::In(operand, set) => 1 + operand.depth().max(deepest(set)),
            Self::Binary(_, left, right) => 1 + left.depth().max(right.depth()),
            Self::Logic(links, last) => {
                let runs = links.chunk_by(|(_, one), (_, next)| one == next).count();
                runs + links.iter().map(|(node, _)| node.depth()).fold(last.depth(), usize::max)
            }
            Self::Call(_, arguments) => 1 + deepest(arguments),
        }
    }
}
