"use strict";
// The only markup that these scripts insert is the page's own, in which all text is escaped.

const find = (selector) => document.querySelector(selector);

{% include "catalogue.words.js" %}


{% include "catalogue.sections.js" %}


{% include "catalogue.filter.js" %}


{% include "catalogue.player.js" %}
