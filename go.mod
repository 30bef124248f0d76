module github.com/defter/defter

go 1.26
