//! Regex syntax. As in RE2, `\d`, `\s`, `\w` and `\b` know only ASCII: their Unicode forms would
//! cost tens of KiB in every pattern that used one.

use std::convert::Infallible;

use regex_syntax::ast::{self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetItem, Span};
use regex_syntax::hir::Hir;
use regex_syntax::hir::translate::Translator;

use super::MAX_NESTING;
use crate::SyntaxError;

pub(super) fn parse(source: &str) -> Result<Hir, SyntaxError> {
    let (ast, hir) = parse_as_written(source, MAX_NESTING)?;
    let Ok(edits) = ast::visit(&ast, AsciiEdits::default());
    if edits.is_empty() {
        return Ok(hir);
    }
    let mut edited = source.to_owned();
    for (span, text) in edits.iter().rev() {
        edited.replace_range(span.start.offset..span.end.offset, text);
    }
    // Each edit nests a little deeper than what it replaces.
    let (_, hir) = parse_as_written(&edited, MAX_NESTING + 2)
        .map_err(|error| SyntaxError::at(source, 0, error.message))?;
    Ok(hir)
}

fn parse_as_written(source: &str, nesting: u32) -> Result<(Ast, Hir), SyntaxError> {
    let fault = |span: &Span, message: String| SyntaxError::at(source, span.start.offset, message);
    let ast = ast::parse::ParserBuilder::new().nest_limit(nesting).build().parse(source);
    let ast = ast.map_err(|error| fault(error.span(), error.kind().to_string()))?;
    let hir = Translator::new().translate(source, &ast);
    Ok((ast, hir.map_err(|error| fault(error.span(), error.kind().to_string()))?))
}

/// Replacements, from left to right.
#[derive(Default)]
struct AsciiEdits(Vec<(Span, String)>);

impl AsciiEdits {
    fn class(&mut self, class: &ClassPerl) {
        let name = match class.kind {
            ClassPerlKind::Digit => "digit",
            ClassPerlKind::Space => "space",
            ClassPerlKind::Word => "word",
        };
        let not = if class.negated { "^" } else { "" };
        self.0.push((class.span, format!("[[:{not}{name}:]]")));
    }
}

impl ast::Visitor for AsciiEdits {
    type Output = Vec<(Span, String)>;
    type Err = Infallible;

    fn finish(self) -> Result<Self::Output, Infallible> {
        Ok(self.0)
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Infallible> {
        match ast {
            Ast::ClassPerl(class) => self.class(class),
            Ast::Assertion(assertion) => match assertion.kind {
                AssertionKind::WordBoundary => self.0.push((assertion.span, r"(?-u:\b)".into())),
                AssertionKind::NotWordBoundary => self.0.push((assertion.span, r"(?-u:\B)".into())),
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        if let ClassSetItem::Perl(class) = item {
            self.class(class);
        }
        Ok(())
    }
}
