soffice --headless --convert-to pptx slides.fodp >&2
python3 -m zipfile -l slides.pptx | grep -o '^ppt/slides/slide1.xml'
soffice --headless --convert-to pdf letter.docx slides.pptx >&2
for name in letter slides; do pdftotext $name.pdf - | grep '[a-z]'; done
