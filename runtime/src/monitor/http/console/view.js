// Binds the view library. A string only ever becomes a text node, so no record can become markup.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export { h, render } from "./vendor/preact.js";
export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "./vendor/hooks.js";

/** @typedef {import("./vendor/preact.js").ComponentChildren} View */

/** What cannot be seen, passes for a space, or reorders the text around it. */
const HIDDEN = /((?![\t\n ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}])/gu;

/** @param {string} character */
const escaped = (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`;

/** @param {View} child @returns {View} */
function visible(child) {
  if (Array.isArray(child)) return child.map(visible);
  return typeof child === "string" ? child.replace(HIDDEN, escaped) : child;
}

/** @type {(strings: TemplateStringsArray, ...values: unknown[]) => View} */
export const html = htm.bind((type, props, ...children) =>
  h(type, props, ...children.map(visible)),
);

/** A record's text, with its escapes marked so that they stand out. @param {string} text */
export const exact = (text) =>
  text
    .split(HIDDEN)
    .map((piece, index) =>
      index % 2 ? html`<mark title="An invisible character">${piece}</mark>` : piece,
    );
