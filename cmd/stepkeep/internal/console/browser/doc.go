// Package browser tests the console in headless Chromium, against the stepkeep on
// PATH. It is a module of its own so that no user of the SDK inherits chromedp.
package browser
