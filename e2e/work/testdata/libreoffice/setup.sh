python3 -c 'import docx; letter = docx.Document(); letter.add_paragraph("A short letter"); letter.save("letter.docx")'
