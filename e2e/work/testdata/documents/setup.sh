for name in report.pdf moving.gif letter.docx book.xlsx; do echo "an older $name" >$name; done
