//! The library's functions that expressions may call.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, Expr};
use cel::common::value::CowVal;
use cel::{Context, Env, ExecutionError, IdedExpr};

use super::value::Value;

/// It has no macros, so `has` and the loops reach the compiler as they were written.
pub(super) static ENV: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(Env::default().with_optional_support(false).with_stdlib()));

pub(super) const TYPE_NAMES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

#[derive(Debug)]
pub(super) enum Function {
    Size,
    Conversion(&'static str),
    /// A method of timestamps or durations, which may be given a time zone.
    TimePart(&'static str),
}

static FUNCTIONS: [Function; 21] = [
    Function::Size,
    Function::Conversion("bool"),
    Function::Conversion("bytes"),
    Function::Conversion("double"),
    Function::Conversion("duration"),
    Function::Conversion("dyn"),
    Function::Conversion("int"),
    Function::Conversion("string"),
    Function::Conversion("timestamp"),
    Function::Conversion("type"),
    Function::Conversion("uint"),
    Function::TimePart("getDate"),
    Function::TimePart("getDayOfMonth"),
    Function::TimePart("getDayOfWeek"),
    Function::TimePart("getDayOfYear"),
    Function::TimePart("getFullYear"),
    Function::TimePart("getHours"),
    Function::TimePart("getMilliseconds"),
    Function::TimePart("getMinutes"),
    Function::TimePart("getMonth"),
    Function::TimePart("getSeconds"),
];

impl Function {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.name() == name)
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Size => "size",
            Self::Conversion(name) | Self::TimePart(name) => name,
        }
    }

    /// `arguments` counts a method's receiver.
    pub(super) fn accepts(&self, is_method: bool, arguments: usize) -> bool {
        match self {
            Self::Size => arguments == 1,
            Self::Conversion(_) => !is_method && arguments == 1,
            Self::TimePart(_) => is_method && arguments <= 2,
        }
    }

    pub(super) fn usage(&self) -> String {
        match self {
            Self::Size => "size(value) or value.size()".into(),
            Self::Conversion(name) => format!("{name}(value)"),
            Self::TimePart(name) => format!("time.{name}() or time.{name}(zone)"),
        }
    }

    pub(super) fn may_be_boolean(&self) -> bool {
        matches!(self, Self::Conversion("bool" | "dyn"))
    }

    pub(super) fn call<'a>(&self, arguments: Vec<Value<'a>>) -> Result<Value<'a>, ExecutionError> {
        if let Self::TimePart(name) = self {
            return call_method(name, arguments);
        }
        let overload = ENV.find_overload(self.name(), &arguments).ok_or_else(|| {
            let types = arguments.iter().map(|value| value.get_type().name().to_owned());
            ExecutionError::no_such_overload(self.name(), types.collect())
        })?;
        overload(arguments)
    }
}

/// The library offers its methods only to expressions, so this makes one for the call.
fn call_method(name: &str, arguments: Vec<Value>) -> Result<Value<'static>, ExecutionError> {
    let mut context = Context::with_env(Arc::clone(&ENV));
    let mut variables = ["time", "zone"].into_iter().zip(arguments).map(|(variable, value)| {
        context.add_variable_as_val(variable, value.into_owned());
        IdedExpr { id: 0, expr: Expr::Ident(variable.into()) }
    });
    let target = variables.next().map(Box::new);
    let call = CallExpr { func_name: name.into(), target, args: variables.collect() };
    let call = IdedExpr { id: 0, expr: Expr::Call(call) };
    let result = cel::Value::resolve_val(&call, &context)?.into_owned();
    Ok(CowVal::Owned(result))
}
