// Package compat has only tests. They open the stores and backups in testdata, one
// directory for each release that changed what is stored, and carry on their workflows.
//
// "make fixture" writes testdata/next, which a release renames to its version.
package compat
