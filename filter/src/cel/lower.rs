//! Turns the parser's tree into the compiled form, and refuses what could never work.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, MapExpr, SourceInfo, operators as op};
use cel::common::types::{CelList, CelType, Kind};

use super::Expression;
use super::library::{Function, TYPE_NAMES};
use super::node::{Arithmetic, Body, Loop, Node, Operator};
use crate::SyntaxError;
use crate::pattern::Pattern;

pub(super) const MAX_DEPTH: u16 = 32;
const MAX_LOOP_NESTING: usize = 3;
/// Each compiled pattern may be large, however short its text.
const MAX_PATTERNS: usize = 16;

type Lowered<T = Node> = Result<T, SyntaxError>;

/// What an expression must give.
#[derive(Clone, Copy)]
pub(super) enum Yields {
    Boolean,
    Anything,
}

pub(super) fn root(tree: &IdedExpr, positions: &SourceInfo, yields: Yields) -> Lowered<Expression> {
    let mut lowering =
        Lowering { positions, locals: Vec::new(), depth: 0, patterns: 0, compiled_bytes: 0 };
    let root = match yields {
        Yields::Boolean => lowering.condition(tree)?,
        Yields::Anything => lowering.value(tree)?,
    };
    Ok(Expression { root, compiled_bytes: lowering.compiled_bytes })
}

pub(super) fn too_deep() -> String {
    format!("the expression is nested more than {MAX_DEPTH} deep")
}

struct Lowering<'a> {
    positions: &'a SourceInfo,
    /// The variables of the enclosing loops, outermost first.
    locals: Vec<&'a str>,
    depth: u16,
    patterns: usize,
    compiled_bytes: usize,
}

impl<'a> Lowering<'a> {
    fn error(&self, at: &IdedExpr, message: impl Into<String>) -> SyntaxError {
        let offset = self.positions.offset_for(at.id).map_or(0, |(start, _)| start as usize);
        SyntaxError::at(&self.positions.source, offset, message)
    }

    fn condition(&mut self, tree: &'a IdedExpr) -> Lowered {
        let node = self.value(tree)?;
        if !node.may_be_boolean() {
            return Err(self.error(tree, "a Boolean is needed here, and this can never be one"));
        }
        Ok(node)
    }

    fn value(&mut self, tree: &'a IdedExpr) -> Lowered {
        if self.depth == MAX_DEPTH {
            return Err(self.error(tree, too_deep()));
        }
        self.depth += 1;
        let node = match &tree.expr {
            Expr::Literal(literal) => Node::Constant(literal.to_val().into_owned()),
            Expr::Ident(name) => self.variable(tree, name)?,
            Expr::Select(select) => field(self.value(&select.operand)?, &select.field),
            Expr::Call(call) => self.call(tree, call)?,
            Expr::List(items) => list(self.values(&items.elements)?),
            Expr::Map(map) => self.map(tree, map)?,
            _ => return Err(self.error(tree, "message literals are not supported")),
        };
        self.depth -= 1;
        Ok(node)
    }

    fn values(&mut self, trees: impl IntoIterator<Item = &'a IdedExpr>) -> Lowered<Box<[Node]>> {
        trees.into_iter().map(|tree| self.value(tree)).collect()
    }

    fn variable(&self, tree: &IdedExpr, name: &str) -> Lowered {
        if let Some(distance) = self.locals.iter().rev().position(|local| *local == name) {
            return Ok(Node::Local(distance));
        }
        match name {
            "ce" => Ok(Node::Attributes),
            "data" => Ok(Node::Data),
            _ if TYPE_NAMES.contains(&name) => Ok(Node::Constant(Box::new(CelType::new(name)))),
            _ => Err(self.error(tree, format!("unknown variable `{name}`; use `ce` or `data`"))),
        }
    }

    fn map(&mut self, tree: &IdedExpr, map: &'a MapExpr) -> Lowered {
        let entries = map.entries.iter().map(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => Ok((self.value(&entry.key)?, self.value(&entry.value)?)),
            EntryExpr::StructField(_) => Err(self.error(tree, "expected a map's entry")),
        });
        Ok(Node::Map(entries.collect::<Lowered<_>>()?))
    }

    fn call(&mut self, tree: &'a IdedExpr, call: &'a CallExpr) -> Lowered {
        let name = call.func_name.as_str();
        match (name, call.target.as_deref(), call.args.as_slice()) {
            (op::LOGICAL_AND, ..) => Ok(Node::And(self.chain(name, tree)?.into())),
            (op::LOGICAL_OR, ..) => Ok(Node::Or(self.chain(name, tree)?.into())),
            (op::LOGICAL_NOT, _, [operand]) => Ok(Node::Not(self.condition(operand)?.into())),
            (op::NEGATE, _, [operand]) => Ok(Node::Negate(self.value(operand)?.into())),
            (op::CONDITIONAL, _, [condition, then, otherwise]) => {
                let parts = [self.condition(condition)?, self.value(then)?, self.value(otherwise)?];
                Ok(Node::Conditional(parts.into()))
            }
            ("has", None, [operand]) => self.has(operand),
            ("matches", Some(text), [pattern]) | ("matches", None, [text, pattern]) => {
                self.matches(text, pattern)
            }
            (
                "all" | "exists" | "exists_one" | "filter" | "map",
                Some(range),
                [variable, body @ ..],
            ) => self.each(name, range, variable, body),
            (_, None, [left, right]) if let Some(operator) = infix(name) => {
                self.binary(tree, operator, left, right)
            }
            (_, Some(left), [right]) if let Some(operator) = string_method(name) => {
                self.binary(tree, operator, left, right)
            }
            _ => self.function(tree, call),
        }
    }

    /// The operands of a run of `&&` or of `||`, which together count as one level.
    fn chain(&mut self, operator: &str, tree: &'a IdedExpr) -> Lowered<Vec<Node>> {
        let (mut pending, mut operands) = (vec![tree], Vec::new());
        while let Some(tree) = pending.pop() {
            match &tree.expr {
                Expr::Call(call) if call.func_name == operator => {
                    pending.extend(call.args.iter().rev());
                }
                _ => operands.push(self.condition(tree)?),
            }
        }
        Ok(operands)
    }

    fn has(&mut self, operand: &'a IdedExpr) -> Lowered {
        match self.value(operand)? {
            Node::Attribute(name) => Ok(Node::HasAttribute(name)),
            Node::Field(parent, name) => Ok(Node::HasField(parent, name)),
            _ => Err(self.error(operand, "`has` takes a field, as in has(data.user)")),
        }
    }

    fn matches(&mut self, text: &'a IdedExpr, pattern: &'a IdedExpr) -> Lowered {
        let (text, literal) = (self.value(text)?, self.value(pattern)?);
        let source =
            literal.text().ok_or_else(|| self.error(pattern, "the pattern must be a literal"))?;
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err(self.error(pattern, format!("more than {MAX_PATTERNS} patterns")));
        }
        let compiled = Pattern::regex(source)
            .map_err(|error| self.error(pattern, format!("in the pattern: {}", error.message)))?;
        self.compiled_bytes += compiled.compiled_bytes();
        Ok(Node::Matches(text.into(), compiled.into()))
    }

    fn each(
        &mut self,
        name: &str,
        range: &'a IdedExpr,
        variable: &'a IdedExpr,
        body: &'a [IdedExpr],
    ) -> Lowered {
        let range = self.value(range)?;
        let Expr::Ident(local) = &variable.expr else {
            return Err(self.error(variable, format!("`{name}` takes a variable's name first")));
        };
        if self.locals.len() == MAX_LOOP_NESTING {
            let message = format!("loops are nested more than {MAX_LOOP_NESTING} deep");
            return Err(self.error(variable, message));
        }
        self.locals.push(local);
        let body = match (name, body) {
            ("all", [test]) => Body::All(self.condition(test)?),
            ("exists", [test]) => Body::Exists(self.condition(test)?),
            ("exists_one", [test]) => Body::ExistsOne(self.condition(test)?),
            ("filter", [test]) => {
                Body::Collect { condition: Some(self.condition(test)?), item: Node::Local(0) }
            }
            ("map", [item]) => Body::Collect { condition: None, item: self.value(item)? },
            ("map", [test, item]) => {
                Body::Collect { condition: Some(self.condition(test)?), item: self.value(item)? }
            }
            _ => return Err(self.error(variable, format!("write list.{name}(x, expression)"))),
        };
        self.locals.pop();
        Ok(Node::Loop(Loop { range, body }.into()))
    }

    fn binary(
        &mut self,
        tree: &IdedExpr,
        operator: Operator,
        left: &'a IdedExpr,
        right: &'a IdedExpr,
    ) -> Lowered {
        let (left, right) = (self.value(left)?, self.value(right)?);
        if mistypes_attribute(operator, &left, &right) {
            let message = "attributes are strings: quote the value, or convert as in int(ce.name)";
            return Err(self.error(tree, message));
        }
        Ok(match (operator, left.text(), right.text()) {
            (Operator::Index, _, Some(name)) => field(left, name),
            (Operator::In, Some(name), _) if matches!(right, Node::Attributes) => {
                Node::HasAttribute(name.into())
            }
            _ => Node::Binary(operator, [left, right].into()),
        })
    }

    fn function(&mut self, tree: &IdedExpr, call: &'a CallExpr) -> Lowered {
        let name = call.func_name.as_str();
        let receiver = call.target.as_deref();
        let count = receiver.iter().len() + call.args.len();
        let usage = match (Function::named(name), name) {
            (Some(function), _) if function.accepts(receiver.is_some(), count) => {
                let arguments = self.values(receiver.into_iter().chain(&call.args))?;
                return Ok(Node::Call(function, arguments));
            }
            (Some(function), _) => function.usage(),
            (_, "has") => "has(value.field)".into(),
            (_, "contains" | "endsWith" | "matches" | "startsWith") => format!("text.{name}(text)"),
            (_, "all" | "exists" | "exists_one" | "filter" | "map") => {
                format!("list.{name}(x, expression)")
            }
            _ => return Err(self.error(tree, format!("unknown function `{name}`"))),
        };
        Err(self.error(tree, format!("wrong arguments for `{name}`: write {usage}")))
    }
}

fn field(parent: Node, name: &str) -> Node {
    match parent {
        Node::Attributes => Node::Attribute(name.into()),
        parent => Node::Field(parent.into(), name.to_owned().into()),
    }
}

fn list(items: Box<[Node]>) -> Node {
    let constants: Option<Vec<_>> =
        items.iter().map(|item| Some(item.constant()?.clone_as_boxed())).collect();
    constants.map_or(Node::List(items), |values| Node::Constant(Box::new(CelList::from(values))))
}

/// Finds slips such as `ce.priority != 5`, which would pass every event that has the attribute.
fn mistypes_attribute(operator: Operator, left: &Node, right: &Node) -> bool {
    let value = match (left, right) {
        (Node::Attribute(_), Node::Constant(value)) => value,
        (Node::Constant(value), Node::Attribute(_)) => value,
        _ => return false,
    };
    match value.downcast_ref::<CelList>() {
        Some(items) if operator == Operator::In => {
            items.iter().any(|item| item.get_type().kind() != Kind::String)
        }
        _ => value.get_type().kind() != Kind::String,
    }
}

fn infix(name: &str) -> Option<Operator> {
    Some(match name {
        op::EQUALS => Operator::Equal,
        op::NOT_EQUALS => Operator::NotEqual,
        op::LESS => Operator::Less,
        op::LESS_EQUALS => Operator::LessOrEqual,
        op::GREATER => Operator::Greater,
        op::GREATER_EQUALS => Operator::GreaterOrEqual,
        op::IN => Operator::In,
        op::INDEX => Operator::Index,
        op::ADD => Operator::Arithmetic(Arithmetic::Add),
        op::SUBSTRACT => Operator::Arithmetic(Arithmetic::Subtract),
        op::MULTIPLY => Operator::Arithmetic(Arithmetic::Multiply),
        op::DIVIDE => Operator::Arithmetic(Arithmetic::Divide),
        op::MODULO => Operator::Arithmetic(Arithmetic::Remainder),
        _ => return None,
    })
}

fn string_method(name: &str) -> Option<Operator> {
    match name {
        "startsWith" => Some(Operator::StartsWith),
        "endsWith" => Some(Operator::EndsWith),
        "contains" => Some(Operator::Contains),
        _ => None,
    }
}
